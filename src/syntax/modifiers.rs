//! The letters after an event, as in `cycles:uk`.

use std::ops::Range;

use crate::diagnostic::Mistake;

const LETTERS: &str = "ukhGHIpPDeWSbRX";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Modifiers(String);

impl Modifiers {
    pub fn could_be(word: &str) -> bool {
        !word.is_empty() && word.chars().all(|letter| LETTERS.contains(letter))
    }

    pub fn parse(word: &str, span: Range<usize>) -> Result<Self, Mistake> {
        for (at, letter) in word.char_indices() {
            let here = span.start + at..span.start + at + letter.len_utf8();
            if !LETTERS.contains(letter) {
                let message = format!("`{letter}` is not a modifier");
                return Err(
                    Mistake::new(here, message).hint(format!("the modifiers are the letters {LETTERS}"))
                );
            }
            if word[..at].matches(letter).count() >= if letter == 'p' { 3 } else { 1 } {
                return Err(Mistake::new(here, format!("the modifier `{letter}` is repeated too often")));
            }
        }
        Ok(Self(word.to_owned()))
    }

    pub fn has(&self, letter: char) -> bool {
        self.0.contains(letter)
    }

    pub fn precision(&self) -> u8 {
        self.0.matches('p').count().min(3) as u8
    }

    /// A group's or metric's modifiers add to those of its events.
    pub fn with(&self, outer: &Self) -> Self {
        let added = outer.0.chars().filter(|&letter| letter == 'p' || !self.has(letter));
        Self(self.0.chars().chain(added).collect())
    }

    pub fn without(&self, letters: &str) -> Self {
        Self(self.0.chars().filter(|&letter| !letters.contains(letter)).collect())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
