//! Both roles of `rping`.
