//! Notation for exports. The header generator reads it too.

/// Defines exports that share one signature, each as `NAME => BODY;`. A body is `unsafe` code, and
/// need not use every parameter.
macro_rules! exports {
    (fn $parameters:tt; $($functions:tt)*) => {
        exports! { fn $parameters -> (); $($functions)* }
    };
    (fn $parameters:tt -> $result:ty; $($(#[$doc:meta])* $name:ident => $body:expr;)*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[allow(unused_variables, unused_unsafe)]
        pub unsafe extern "C" fn $name $parameters -> $result {
            unsafe { $body }
        }
    )*};
}
