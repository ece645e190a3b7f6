//! `tables import`.

use std::{
    fs::File,
    io::{self, BufReader, Write},
    path::Path,
};

use indicatif::{ProgressBar, ProgressStyle};

use super::{Failure, args::Global};
use crate::catalog::{import::Staging, installed};

pub fn import(global: &Global, source: &Path) -> Result<(), Failure> {
    let file = File::open(source).map_err(|cause| format!("cannot open {}: {cause}", source.display()))?;
    let destination = global
        .tables
        .clone()
        .or_else(installed::destination)
        .ok_or("HOME is not set; name a directory with --tables")?;
    let mut staging = Staging::beside(&destination)?;
    let added = if source.is_dir() {
        staging.add_tree(source)
    } else {
        // The bar hides itself when standard error is no terminal.
        let style = ProgressStyle::with_template("Reading {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = ProgressBar::new(file.metadata()?.len()).with_style(style);
        let added = staging.add_archive(BufReader::with_capacity(1 << 16, bar.wrap_read(file)));
        bar.finish_and_clear();
        added
    };
    let files = added
        .and_then(|()| staging.commit())
        .map_err(|error| format!("{} was not imported: {error}", source.display()))?;
    writeln!(io::stdout(), "Imported {files} files into {}", destination.display())?;
    if let Some(first) = installed::find().filter(|first| global.tables.is_none() && *first != destination) {
        writeln!(
            io::stdout(),
            "For this user, those in {} come first; remove them to use the new ones",
            first.display()
        )?;
    }
    Ok(())
}
