//! Finding the cgroups to count, and noticing when they come and go.

pub mod hierarchy;
pub mod select;
pub mod walk;
pub mod watch;
