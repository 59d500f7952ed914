//! Runs the examples of the manual, from outside the crates that they use. The other tests are in
//! `tests/system`.

#[cfg(doctest)]
#[doc = include_str!("../../docs/co-simulation.md")]
struct CoSimulation;
