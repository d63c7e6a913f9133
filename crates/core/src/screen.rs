//! The size of a computer's screen.

use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScreenSize {
    pub width: u16,
    pub height: u16,
}

impl Default for ScreenSize {
    fn default() -> Self {
        Self { width: 1920, height: 1080 }
    }
}

impl FromStr for ScreenSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let side = |text: &str| text.trim().parse().ok().filter(|side| (320..=8192).contains(side));
        let sides = text.split_once(['x', 'X', '×']).and_then(|(width, height)| side(width).zip(side(height)));
        let (width, height) = sides.ok_or("give a size like 1920x1080, with each side from 320 to 8192")?;
        Ok(Self { width, height })
    }
}

impl fmt::Display for ScreenSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_read_as_people_write_it_within_its_limits() {
        for text in ["320x8192", "320X8192", " 320 × 8192 "] {
            assert_eq!(text.parse::<ScreenSize>().unwrap().to_string(), "320x8192");
        }
        for text in ["319x600", "800x8193", "800", "800x600x24", ""] {
            assert!(text.parse::<ScreenSize>().is_err(), "{text}");
        }
    }
}
