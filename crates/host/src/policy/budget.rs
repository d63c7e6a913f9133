//! The values of the limits on time and cost.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;
use tieline_core::{Cost, Refusal, text::quote};

/// A limit, or the word `off`.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget<T>(pub Option<T>);

impl<T: fmt::Display> fmt::Display for Budget<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or("off".into(), T::to_string).fmt(f)
    }
}

impl<T: FromStr<Err = Refusal>> FromStr for Budget<T> {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        if text.trim().eq_ignore_ascii_case("off") { Ok(Self(None)) } else { text.parse().map(Some).map(Self) }
    }
}

impl<T: fmt::Display> Serialize for Budget<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, T: FromStr<Err = Refusal>> Deserialize<'de> for Budget<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // People write an amount in a file with or without quotes.
        let value = Value::deserialize(deserializer)?;
        value.as_str().map_or(value.to_string(), Into::into).parse().map_err(D::Error::custom)
    }
}

/// An amount as people write it: `5`, `$2.50`, `10 USD`. Agents report US dollars, so a limit in any other currency would
/// hold nothing back.
#[derive(Clone, Debug, PartialEq)]
pub struct Money(pub Cost);

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0.amount, self.0.currency)
    }
}

impl FromStr for Money {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let number = text.trim().trim_matches(|c: char| c == '$' || c == ' ' || c.is_ascii_alphabetic());
        let currency = text.replacen(number, "", 1).replace(['$', ' '], "").to_uppercase();
        let amount = number.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
        let amount = amount.filter(|_| matches!(&*currency, "" | "USD")).ok_or_else(|| {
            Refusal::invalid(format!("{} is not an amount of US dollars, which is what agents report", quote(text)))
                .with_advice("give a number above 0 with no commas, as in 5 or 2.50, or else off")
        })?;
        Ok(Self(Cost { amount, currency: "USD".into() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_read_as_people_write_it() {
        let read = |text: &str| text.parse::<Budget<Money>>().ok().map(|budget| budget.to_string());
        for text in ["2.5", " $2.50 ", "2.50$", "2.5 usd", "USD 2.5", "2.5USD"] {
            assert_eq!(read(text).as_deref(), Some("2.5 USD"), "{text}");
        }
        assert_eq!(read("OFF").as_deref(), Some("off"));
        for text in ["", "0", "-1", "2,50", "1,000", "5k", "NaN", "inf", "5 dollars", "5 UDS", "10 EUR"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
