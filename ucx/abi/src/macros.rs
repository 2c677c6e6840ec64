//! Notation for the C constructs that Rust lacks. The header generator reads it too.

/// Declares C enumerations, in C23's syntax, as an integer alias and constants of that type.
///
/// C may pass any integer where an enumeration is expected, so a Rust `enum` would be unsound.
/// The integer type is that of the field which takes the constants. An `i8` enumeration is
/// packed in C. A `u64` one only names bits or values: no field or parameter has it as its type.
macro_rules! c_enum {
    () => {};
    (@values $int:ty { $($(#[$doc:meta])* $name:ident = $value:expr,)* }) => {
        $($(#[$doc])* pub const $name: $int = $value;)*
    };
    (
        $(#[$doc:meta])* typedef enum $($tag:ident)?: $int:ty { $($values:tt)* } $name:ident;
        $($rest:tt)*
    ) => {
        c_enum! { $(#[$doc])* enum $name: $int { $($values)* }; $($rest)* }
    };
    ($(#[$doc:meta])* enum $name:ident: $int:ty { $($values:tt)* }; $($rest:tt)*) => {
        $(#[$doc])*
        pub type $name = $int;
        c_enum! { @values $name { $($values)* } }
        c_enum! { $($rest)* }
    };
    ($(#[$doc:meta])* enum: $int:ty { $($values:tt)* }; $($rest:tt)*) => {
        c_enum! { @values $int { $($values)* } }
        c_enum! { $($rest)* }
    };
}

/// Declares the types of pointers to C functions, which may be null.
macro_rules! callbacks {
    ($($(#[$doc:meta])* fn $name:ident $parameters:tt $(-> $result:ty)?;)*) => {$(
        $(#[$doc])*
        pub type $name = Option<unsafe extern "C" fn $parameters $(-> $result)?>;
    )*};
}

/// Declares structures that C sees only through pointers.
macro_rules! opaque {
    ($($(#[$doc:meta])* struct $name:ident;)*) => {$(
        $(#[$doc])*
        #[repr(C)]
        pub struct $name {
            _contents: [u8; 0],
            _not_send_or_unpin: core::marker::PhantomData<(*mut u8, core::marker::PhantomPinned)>,
        }
    )*};
}

/// Implements `Default` as C's `= {0}`, which selects no field of a parameter structure.
macro_rules! zeroed_default {
    ($($name:ident),* $(,)?) => {$(
        impl Default for $name {
            #[inline]
            #[allow(unsafe_code)]
            fn default() -> Self {
                // SAFETY: the header generator admits only numbers, raw pointers, optional
                // function pointers and aggregates of those as fields; zero is valid for all.
                unsafe { core::mem::zeroed() }
            }
        }
    )*};
}
