//! Every C export of the library.
