//! What a task's worker has used: time, tokens and money.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "UsageJson", into = "UsageJson")]
pub struct Usage {
    pub seconds: f64,
    pub tokens: Option<u64>,
    pub token_limit: Option<u64>,
    pub cost: Option<Cost>,
    pub unpriced: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub amount: f64,
    /// An ISO 4217 code, like USD.
    pub currency: String,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} {}", self.amount, text::title(&self.currency))
    }
}

// Tool results promise `cost` in words, so the JSON has the words beside the number.
#[derive(Serialize, Deserialize, JsonSchema)]
struct UsageJson {
    /// The time of the worker's turns, without its waits for an answer.
    seconds: f64,
    /// The tokens in the worker's context and how many fit, if it reports them.
    tokens: Option<u64>,
    token_limit: Option<u64>,
    /// What its agents say that the task has cost, like "0.42 USD".
    cost: Option<String>,
    /// The same as a number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spent: Option<Cost>,
    /// The agents that worked on it and reported no cost, so that `cost` lacks theirs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unpriced: Vec<Name>,
}

impl From<Usage> for UsageJson {
    fn from(Usage { seconds, tokens, token_limit, cost, unpriced }: Usage) -> Self {
        Self { seconds, tokens, token_limit, cost: cost.as_ref().map(Cost::to_string), spent: cost, unpriced }
    }
}

impl From<UsageJson> for Usage {
    fn from(UsageJson { seconds, tokens, token_limit, cost, spent, unpriced }: UsageJson) -> Self {
        // Version 0.1.0 stored only the words.
        let migrate = |words: String| {
            let (amount, currency) = words.split_once(' ').unwrap_or((&words, ""));
            let amount = amount.parse().ok().filter(|amount: &f64| amount.is_finite())?;
            Some(Cost { amount, currency: currency.into() })
        };
        Self { seconds, tokens, token_limit, cost: spent.or_else(|| migrate(cost?)), unpriced }
    }
}
