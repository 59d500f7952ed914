//! The result of a specialised copy of a transport function. `qp::events` says what those are.

/// How far it got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Handled {
    Wholly,
    /// It has done its part, and more must follow.
    Partly,
    /// It has changed nothing, and leaves the event to the general copy.
    Not,
}
