//! Takes flags as Go's `flag` package does, so that the Go provider's command lines go on working.

mod addresses;
mod arguments;
mod durations;
mod variables;

pub use self::{
    addresses::{address, address_or_off, dialable, is_loopback, listen, names_socket},
    arguments::normalise,
    durations::{duration, positive_duration},
    variables::{Settings, adapt, given_settings, variable_of},
};
