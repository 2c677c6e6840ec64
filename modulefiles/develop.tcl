
# What ucx-rs/dev adds to the usual modulefile.
module-whatis "This one is a build tree; cargo xtask develop brings it up to date"
setenv RUST_BACKTRACE 1
