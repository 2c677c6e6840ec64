//! Tables of a client's own settings.

mod lists;
mod print;
mod rows;
mod tables;
mod types;
mod value;

pub use self::lists::*;
pub use self::print::*;
pub use self::tables::*;
pub use self::types::*;
