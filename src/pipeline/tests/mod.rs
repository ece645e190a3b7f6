//! Situations that have broken other tools, each with the right result.

mod cgroups;
mod limits;
mod numbers;
mod small_pmus;
mod topology;
