//! Cycle-accurate simulation of ferronic cards.
