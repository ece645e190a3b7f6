//! The machine and the tables that the global options stand for.

use std::{env, path::PathBuf};

use super::{Failure, args::Global};
use crate::{
    catalog::{Catalog, definition::MetricDefinition, installed},
    config::Config,
    kernel::descriptors::Descriptors,
    machine::{Machine, files::Roots},
    pipeline::prepare::Environment,
    plan::Options,
};

impl Global {
    pub(super) fn environment(&self) -> Environment {
        let from_variable =
            || env::var_os("PMU_EXPORTER_TABLES").filter(|path| !path.is_empty()).map(Into::into);
        Environment {
            roots: Roots::from_environment(),
            descriptors: Descriptors::of_this_process(),
            tables: self.tables.clone().or_else(from_variable),
            installed_tables: installed::find(),
            options: Options::default(),
        }
    }

    /// All that the terminal tools take from --config.
    pub(super) fn tables_and_formulas(&self) -> Result<(Option<PathBuf>, Vec<MetricDefinition>), Failure> {
        let config = self.config.as_deref().map(|path| Config::load(Some(path))).transpose()?;
        Ok(config.map(|config| (config.tables, config.selection.formulas)).unwrap_or_default())
    }

    /// This machine, with the tables of `cpuid` if one is given, and the config's own formulas.
    pub(super) fn survey(
        &self,
        cpuid: Option<&str>,
    ) -> Result<(Machine, Catalog, Vec<MetricDefinition>), Failure> {
        let ((tables, formulas), mut environment) = (self.tables_and_formulas()?, self.environment());
        environment.roots.cpuid = cpuid.map(str::to_owned).or(environment.roots.cpuid);
        let (machine, catalog) = environment.survey(tables.as_deref())?;
        if let Some(cpuid) =
            cpuid.filter(|_| catalog.kernel_model.is_none() && catalog.portable_model.is_none())
        {
            let more = if catalog.kernel_tables.is_none() {
                ", and `pmu-exporter tables import` adds more models"
            } else {
                ""
            };
            return Err(format!(
                "no table is for the CPU `{cpuid}`; an id looks like GenuineIntel-6-8F-8, AuthenticAMD-25-11-1 or 0x00000000410fd4f0{more}"
            )
            .into());
        }
        Ok((machine, catalog, formulas))
    }
}
