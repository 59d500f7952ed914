//! Whole-system tests. They share one binary, because linking the simulator is slow.
