//! A position in text, shared by the parsers. White space between tokens is skipped.

use std::ops::Range;

use crate::diagnostic::Mistake;

#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    text: &'a str,
    offset: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, offset: 0 }
    }

    /// The text from the next token on.
    pub fn rest(&self) -> &'a str {
        self.text[self.offset..].trim_start()
    }

    /// Where the next token starts.
    pub fn position(&self) -> usize {
        self.text.len() - self.rest().len()
    }

    /// From `start` to the end of the last token taken.
    pub fn span_from(&self, start: usize) -> Range<usize> {
        start..self.offset.max(start)
    }

    pub fn text_from(&self, start: usize) -> &'a str {
        &self.text[self.span_from(start)]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn take(&mut self, bytes: usize) -> &'a str {
        let start = self.position();
        if bytes > 0 {
            self.offset = start + bytes;
        }
        &self.text[start..start + bytes]
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        self.take(rest.find(|c| !wanted(c)).unwrap_or(rest.len()))
    }

    pub fn eat(&mut self, wanted: char) -> bool {
        let found = self.peek() == Some(wanted);
        if found {
            self.take(wanted.len_utf8());
        }
        found
    }

    pub fn expect(&mut self, wanted: char, description: &str) -> Result<(), Mistake> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(description)) }
    }

    pub fn expected(&self, description: &str) -> Mistake {
        let start = self.position();
        match self.peek() {
            Some(found) => Mistake::new(
                start..start + found.len_utf8(),
                format!("expected {description}, found `{}`", found.escape_debug()),
            ),
            None => {
                Mistake::new(self.offset..self.offset, format!("expected {description}, but the text ends"))
            }
        }
    }
}
