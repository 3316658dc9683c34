//! Servers' meters, the spend cap over them, and the ledger that they feed.

pub mod cap;
pub mod ledger;
pub mod meters;

pub(super) const METERS_LUA: &str = include_str!("meters.lua");
