//! Single steps of the real workflows, on the fake cloud and a real Redis.

mod every_fault;
mod fixture;
mod guards;
mod injector;
