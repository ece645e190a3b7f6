//! The mean of several runs. As in perf, a metric is computed from mean counts.

use super::{
    rows::Value,
    sheet::{Block, Source, View},
};
use crate::{
    collect::{row::Row, subject::Part},
    pipeline::Pipeline,
};

/// Welford's running mean and variance.
#[derive(Debug, Clone, Copy, Default)]
pub struct Spread {
    samples: f64,
    pub mean: f64,
    squares: f64,
}

impl Spread {
    pub fn add(&mut self, sample: f64) {
        let distance = sample - self.mean;
        self.samples += 1.0;
        self.mean += distance / self.samples;
        self.squares += distance * (sample - self.mean);
    }

    /// The standard error of the mean.
    pub fn error(&self) -> f64 {
        if self.samples < 2.0 { 0.0 } else { (self.squares / (self.samples - 1.0) / self.samples).sqrt() }
    }

    pub fn percent(&self) -> f64 {
        if self.mean == 0.0 { 0.0 } else { 100.0 * self.error() / self.mean }
    }
}

#[derive(Default)]
pub struct Runs {
    count: u32,
    /// For each part of each source, in order.
    means: Vec<Row>,
    /// For each row of each block, in order.
    spreads: Vec<Spread>,
}

impl Runs {
    pub fn add(&mut self, view: &View, pipeline: &Pipeline) {
        let sources = view.sources(&pipeline.collector);
        let latest = sources.iter().flat_map(|source| &source.parts).map(|part| part.row);
        self.count += 1;
        match self.count {
            1 => self.means = latest.cloned().collect(),
            runs => self.means.iter_mut().zip(latest).for_each(|(mean, row)| mean.average_in(row, runs)),
        }
        let rows: Vec<_> = view.blocks(pipeline, &sources).into_iter().flat_map(|block| block.rows).collect();
        self.spreads.resize(rows.len(), Spread::default());
        for (spread, row) in self.spreads.iter_mut().zip(rows) {
            spread.add(if let Some(Value::Counted(value)) = row.count.map(|count| count.value) {
                value
            } else {
                0.0
            });
        }
    }

    /// `deviate` adds the deviations, even those of a single run.
    pub fn blocks(&self, view: &View, pipeline: &Pipeline, deviate: bool) -> Vec<Block> {
        let mut sources: Vec<Source> = view.sources(&pipeline.collector);
        for (part, row) in sources.iter_mut().flat_map(|source| &mut source.parts).zip(&self.means) {
            *part = Part { row, ..*part };
        }
        let mut blocks = view.blocks(pipeline, &sources);
        for (row, spread) in blocks.iter_mut().flat_map(|block| &mut block.rows).zip(&self.spreads) {
            row.count.iter_mut().for_each(|count| count.deviation = deviate.then(|| spread.percent()));
        }
        blocks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deviation_is_that_of_the_mean() {
        let mut spread = Spread::default();
        [2.0, 4.0, 6.0, 8.0].into_iter().for_each(|sample| spread.add(sample));
        assert_eq!(spread.mean, 5.0);
        assert!((spread.error() - (20.0_f64 / 3.0 / 4.0).sqrt()).abs() < 1e-12);
        assert!((spread.percent() - 25.819_889).abs() < 1e-6);
    }
}
