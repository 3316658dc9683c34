//! The flags and the offerings file, read and checked.

pub mod flags;
pub mod go_style;
pub mod offerings;
pub mod problems;
pub mod values;
