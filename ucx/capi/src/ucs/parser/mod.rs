//! Tables of a client's own settings.

mod lists;
mod numbers;
mod print;
mod rows;
mod tables;
mod value;
mod words;

pub use self::lists::*;
pub use self::numbers::*;
pub use self::print::*;
pub use self::tables::*;
pub use self::words::*;
