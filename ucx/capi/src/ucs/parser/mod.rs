//! Tables of a client's own settings.

mod key_value;
mod lists;
mod print;
mod rows;
mod tables;
mod types;
mod units;
mod value;

pub use self::key_value::*;
pub use self::lists::*;
pub use self::print::*;
pub use self::tables::*;
pub use self::types::*;
pub use self::units::*;
