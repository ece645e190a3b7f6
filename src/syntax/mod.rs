//! Text to trees. Nothing here knows a machine or does I/O.

mod cursor;
pub mod event;
pub mod expr;
pub mod legacy;
pub mod modifiers;
pub mod unit;
