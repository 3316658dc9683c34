//! Fills a store that is empty or behind: from Nova, from a backup, or from the Go provider's file.

pub mod catch_up;
pub mod fleet;
pub mod go_import;
pub mod machines;
pub mod other_regions;
pub mod rebuild;
