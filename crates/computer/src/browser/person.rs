//! What the browser does when a person takes control, and when they give it back.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::{Value, json};

use super::{BrowserPage, RunningChromium};

const MARK: &str = "[redacted: the person typed it]";
/// A shorter password would be found in other text too often.
const SHORTEST_HIDDEN: usize = 4;
/// A page that is stuck must not keep the person from taking control, or the agent from getting it back.
const PAGE_TIMEOUT: Duration = Duration::from_secs(1);

impl RunningChromium {
    /// Waits until the current tab has handled all the input that it was sent.
    pub async fn catch_up(self: &Arc<Self>) {
        let _ = tokio::time::timeout(PAGE_TIMEOUT, self.current().evaluate_in_top("idle()")).await;
    }

    async fn take_typed_passwords(self: &Arc<Self>, mark: Option<&str>) -> Vec<String> {
        let documents: Vec<_> = self.state.borrow().documents.values().cloned().collect();
        let answers = documents.iter().map(async |document| {
            let page = BrowserPage::of(self, document.tab.clone());
            let answer = tokio::time::timeout(PAGE_TIMEOUT, page.run(document, "takeTypedPasswords", json!([mark])));
            answer.await.ok().and_then(Result::ok).unwrap_or(Value::Null)
        });
        let lists = join_all(answers).await.into_iter().flat_map(serde_json::from_value::<Vec<String>>);
        lists.flatten().collect()
    }

    /// Passwords that were typed up to now are the agent's own.
    pub async fn welcome_person(self: &Arc<Self>) {
        tokio::join!(self.catch_up(), self.take_typed_passwords(None));
    }

    /// Hides the passwords that the person has left in a page's fields.
    pub async fn see_person_off(self: &Arc<Self>) {
        self.catch_up().await;
        let passwords = self.take_typed_passwords(Some(MARK)).await;
        let long_enough = passwords.into_iter().filter(|password| password.len() >= SHORTEST_HIDDEN);
        self.state.send_modify(|state| state.persons_passwords.extend(long_enough));
    }

    /// Takes those passwords out of a script's result, which may be JSON.
    pub(super) fn hide_persons_passwords(&self, mut text: String) -> String {
        for password in &self.state.borrow().persons_passwords {
            let quoted = json!(password).to_string();
            text = text.replace(password, MARK).replace(&quoted[1..quoted.len() - 1], MARK);
        }
        text
    }
}
