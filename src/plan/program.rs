//! A compiled expression: a flat list of steps that evaluates without allocating.

use crate::syntax::expr::Operator;

/// The index of an earlier step.
pub type Register = u32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    /// The bits of an `f64`, so that equal steps can be found.
    Constant(u64),
    Input(u32),
    Negate(Register),
    Apply(Operator, Register, Register),
    Select {
        condition: Register,
        then: Register,
        otherwise: Register,
    },
}

/// The last step is the result.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Program(pub Vec<Step>);

/// perf's arithmetic. `None` is `%` by zero, which fails the whole metric.
pub fn apply(operator: Operator, a: f64, b: f64) -> Option<f64> {
    let known = |truth: bool| if a.is_nan() || b.is_nan() { f64::NAN } else { f64::from(truth) };
    let is_true = |x: f64| x != 0.0 && !x.is_nan();
    Some(match operator {
        Operator::Or if is_true(a) || is_true(b) => 1.0,
        Operator::Or => known(false),
        Operator::And if a == 0.0 || b == 0.0 => 0.0,
        Operator::And => known(true),
        Operator::Xor => known((a != 0.0) != (b != 0.0)),
        Operator::Less => known(a < b),
        Operator::Greater => known(a > b),
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide if b == 0.0 => f64::NAN,
        Operator::Ratio if b == 0.0 => 0.0,
        Operator::Divide | Operator::Ratio => a / b,
        Operator::Remainder if b.trunc() == 0.0 => return None,
        Operator::Remainder => a.trunc() % b.trunc(),
        Operator::Min if a < b => a,
        Operator::Max if a > b => a,
        Operator::Min | Operator::Max => b,
    })
}

impl Program {
    /// The finite result, if there is one. `registers` is scratch space that callers reuse.
    pub fn evaluate(&self, inputs: &[f64], registers: &mut Vec<f64>) -> Option<f64> {
        registers.clear();
        for step in &self.0 {
            let at = |register: Register| registers[register as usize];
            let value = match *step {
                Step::Constant(bits) => f64::from_bits(bits),
                Step::Input(index) => inputs[index as usize],
                Step::Negate(register) => -at(register),
                Step::Apply(operator, a, b) => apply(operator, at(a), at(b))?,
                Step::Select { condition, then, otherwise } => {
                    at(if at(condition) != 0.0 { then } else { otherwise })
                }
            };
            registers.push(value);
        }
        // Adding zero turns -0 into 0.
        registers.last().map(|value| value + 0.0).filter(|value| value.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_follows_perfs_rules() {
        const NAN: f64 = f64::NAN;
        for (operator, a, b, expected) in [
            (Operator::Divide, 1.0, 0.0, NAN),
            (Operator::Ratio, 1.0, 0.0, 0.0),
            (Operator::And, 0.0, NAN, 0.0),
            (Operator::And, 1.0, NAN, NAN),
            (Operator::Or, NAN, 2.0, 1.0),
            (Operator::Or, 0.0, NAN, NAN),
            (Operator::Xor, 1.0, NAN, NAN),
            (Operator::Less, NAN, 1.0, NAN),
            (Operator::Min, NAN, 1.0, 1.0),
            (Operator::Max, 1.0, NAN, NAN),
            (Operator::Remainder, 7.9, 2.9, 1.0),
        ] {
            let got = apply(operator, a, b).unwrap();
            assert!(got == expected || got.is_nan() && expected.is_nan(), "{operator:?} {a} {b}");
        }
        assert_eq!(apply(Operator::Remainder, 1.0, 0.5), None);
    }
}
