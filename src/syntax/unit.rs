//! perf's `ScaleUnit`: a factor and then a unit, as in `100%` or `1e3per_1k_instr`.

#[derive(Debug, Clone, PartialEq)]
pub struct ScaleUnit {
    pub scale: f64,
    pub unit: String,
}

impl Default for ScaleUnit {
    fn default() -> Self {
        Self::new(1.0, "")
    }
}

impl ScaleUnit {
    pub fn new(scale: f64, unit: &str) -> Self {
        Self { scale, unit: unit.trim().to_owned() }
    }

    /// The longest prefix that is a number is the factor; without one it is 1.
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        let numeric = text.bytes().take(64).take_while(|byte| b"0123456789.eE+-".contains(byte)).count();
        (1..=numeric)
            .rev()
            .find_map(|length| Some(Self::new(text[..length].parse().ok()?, &text[length..])))
            .unwrap_or_else(|| Self::new(1.0, text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_factor_and_unit() {
        for (text, scale, unit) in [
            ("100%", 100.0, "%"),
            ("1e3per_1k_instr", 1000.0, "per_1k_instr"),
            ("6.103515625E-5MiB/sec", 6.103515625e-5, "MiB/sec"),
            ("4", 4.0, ""),
            ("1events", 1.0, "events"),
            ("ms", 1.0, "ms"),
        ] {
            assert_eq!(ScaleUnit::parse(text), ScaleUnit::new(scale, unit));
        }
    }
}
