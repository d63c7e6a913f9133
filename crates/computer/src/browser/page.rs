//! Calls into one tab's page, which may at any moment open a dialog, leave, hang or crash.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::{
    RunningChromium, addresses, events,
    read::Element,
    state::{BrowserState, BrowserTab, Document, LoadPhase},
};
use crate::lease::InputGate;

pub const SERVER_TIMEOUT: Duration = Duration::from_secs(25);
/// A page that takes this long over one call is stuck in a script.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const EVAL_TIMEOUT: Duration = Duration::from_secs(30);
const PARSE_TIMEOUT: Duration = Duration::from_secs(8);
/// How long pictures, fetches and downloads are waited for. Some pages never finish.
const LATE_REQUEST_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub struct BrowserPage {
    pub chromium: Arc<RunningChromium>,
    pub tab: String,
    /// When the current action began. Earlier requests were not caused by it.
    since: Instant,
    /// Whatever changes the page goes through this gate.
    pub(super) gate: InputGate,
}

/// The error for a page that cannot answer now. After an action was sent, this is the action's effect and not a
/// failure.
#[derive(Debug)]
pub struct PageBlocked(String);

impl fmt::Display for PageBlocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The error for a page that did not answer for this long.
#[derive(Debug)]
pub struct PageStuck(Duration);

impl fmt::Display for PageStuck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the page did not answer for {:?}, so its script was stopped; if it stays stuck, use `reload` or `navigate`",
            self.0
        )
    }
}

impl BrowserPage {
    pub(super) fn of(chromium: &Arc<RunningChromium>, tab: String) -> Self {
        Self { chromium: chromium.clone(), tab, since: Instant::now(), gate: chromium.computer.lease.gate() }
    }

    /// Returns this page with the gate of a call that began earlier.
    pub fn behind(self, gate: &InputGate) -> Self {
        Self { gate: gate.clone(), ..self }
    }

    pub(super) fn on_tab(&self, tab: &str) -> Self {
        Self { tab: tab.into(), ..self.clone() }
    }

    pub(super) fn with_tab<T>(&self, look: impl FnOnce(&BrowserTab) -> T) -> Result<T> {
        self.chromium.state.borrow().tab(&self.tab).map(look).with_context(|| PageBlocked("the tab has closed".into()))
    }

    pub(super) fn change_tab(&self, change: impl FnOnce(&mut BrowserTab)) {
        self.chromium.state.send_modify(|state| _ = state.tab_mut(&self.tab).map(change));
    }

    pub(super) fn session(&self) -> Result<String> {
        self.with_tab(|tab| tab.session.clone())
    }

    pub(super) fn check_not_blocked(&self) -> Result<()> {
        let why = self.with_tab(|tab| match &tab.dialog {
            Some(dialog) => Some(format!("A dialog is open: {dialog}. Use `dialog_accept` or `dialog_dismiss`.")),
            None if tab.has_crashed => Some("The page has crashed. Use `reload` or `navigate`.".into()),
            None if tab.phase == LoadPhase::Requested => {
                Some("The page is waiting for its server. Use `text` to look again.".into())
            }
            None if !addresses::is_web(&tab.url) => {
                Some("This is one of the browser's own pages. Use `navigate`.".into())
            }
            None => None,
        })?;
        why.map_or(Ok(()), |why| bail!(PageBlocked(why)))
    }

    pub(super) async fn call(&self, session: &str, method: &str, params: Value) -> Result<Value> {
        self.check_not_blocked()?;
        self.reply(session, self.chromium.cdp.call(session, method, params), CALL_TIMEOUT).await
    }

    pub(super) async fn reply(
        &self,
        session: &str,
        reply: impl Future<Output = Result<Value>>,
        max_wait: Duration,
    ) -> Result<Value> {
        let blocked = async {
            while self
                .chromium
                .wait_until(max_wait, |state| state.tab(&self.tab).is_none_or(BrowserTab::is_blocked))
                .await
            {
                self.check_not_blocked()?;
            }
            self.chromium.cdp.send(session, "Runtime.terminateExecution", json!({}));
            // With no script running, the termination would stop the next script instead. This empty script absorbs it.
            self.chromium.cdp.send(session, "Runtime.evaluate", json!({ "expression": "0" }));
            bail!(PageStuck(max_wait))
        };
        tokio::select! { biased; reply = reply => reply, blocked = blocked => blocked }
    }

    pub(super) async fn evaluate(&self, document: &Document, expression: &str, by_value: bool) -> Result<Value> {
        let params = json!({
            "expression": expression,
            "uniqueContextId": document.world,
            "awaitPromise": true,
            "returnByValue": by_value,
        });
        let mut answer = self.call(&document.session, "Runtime.evaluate", params).await.map_err(|error| {
            let has_left =
                error.to_string().to_lowercase().contains("context") || error.to_string().contains("navigated");
            if has_left {
                anyhow!(PageBlocked("the page changed meanwhile; use `text` to look again".into()))
            } else {
                error
            }
        })?;
        answer.get("exceptionDetails").map_or(Ok(()), |details| Err(anyhow!(events::format_exception(details))))?;
        Ok(answer["result"][if by_value { "value" } else { "objectId" }].take())
    }

    /// Runs one of the functions in `page/`.
    pub(super) async fn run(&self, document: &Document, function: &str, arguments: Value) -> Result<Value> {
        self.evaluate(document, &format!("{function}(...{arguments})"), true).await
    }

    /// Runs one of those functions that scrolls, moves the focus or changes a field.
    pub(super) async fn run_as_input(&self, document: &Document, function: &str, arguments: Value) -> Result<Value> {
        let _sending = self.gate.enter()?;
        self.run(document, function, arguments).await
    }

    pub async fn top_document(&self) -> Result<Document> {
        let has_top = |state: &BrowserState| {
            state.documents.contains_key(&self.tab) || state.tab(&self.tab).is_none_or(BrowserTab::is_blocked)
        };
        self.chromium.wait_until(LATE_REQUEST_TIMEOUT, has_top).await;
        self.check_not_blocked()?;
        self.chromium
            .state
            .borrow()
            .documents
            .get(&self.tab)
            .cloned()
            .context("the page has no document yet; use `text` to look again")
    }

    pub(super) async fn evaluate_in_top(&self, expression: &str) -> Result<Value> {
        self.evaluate(&self.top_document().await?, expression, true).await
    }

    /// Runs the agent's own script, in the page's own world. With an element, the script is a function that is given it.
    pub async fn eval(&self, js: &str, element: Option<&Element>) -> Result<String> {
        let cdp = &self.chromium.cdp;
        let session = self.check_not_blocked().and(self.session())?;
        let session = element.map_or(session, |element| element.document.session.clone());
        // In the console's mode `await` and `let` work at the top, but a promise that the script ends with is not
        // awaited.
        let params = json!({
            "expression": js,
            "replMode": true,
            "awaitPromise": true,
            "userGesture": true,
            "objectGroup": "eval",
        });
        let run = async {
            let mut answer = match element {
                Some(Element { document, number, .. }) => {
                    let node = self.describe(document, *number).await?;
                    let node = json!({ "backendNodeId": node["backendNodeId"], "objectGroup": "eval" });
                    let object = cdp.call(&session, "DOM.resolveNode", node).await?["object"]["objectId"].take();
                    let call = json!({
                        "objectId": object,
                        "functionDeclaration": js,
                        "arguments": [{ "objectId": object }],
                        "awaitPromise": true,
                        "userGesture": true,
                    });
                    let answer = cdp.call(&session, "Runtime.callFunctionOn", call).await;
                    answer.context("with `ref`, `js` is a function, such as (element) => element.className")?
                }
                None => cdp.call(&session, "Runtime.evaluate", params).await?,
            };
            if let Some(id) = answer["result"].get("objectId").filter(|_| answer.get("exceptionDetails").is_none()) {
                let plain = "async function () { const it = await (this instanceof Function ? this() : this); return \
                    it instanceof Element ? it.outerHTML : it?.toJSON?.() ?? it }";
                let params = json!({
                    "objectId": id,
                    "functionDeclaration": plain,
                    "awaitPromise": true,
                    "returnByValue": true,
                });
                answer = cdp.call(&session, "Runtime.callFunctionOn", params).await?;
            }
            Ok(answer)
        };
        let answer = self.reply(&session, run, EVAL_TIMEOUT).await;
        cdp.send(&session, "Runtime.releaseObjectGroup", json!({ "objectGroup": "eval" }));
        let answer = answer?;
        ensure!(
            answer.get("exceptionDetails").is_none(),
            "the script threw {}",
            events::format_exception(&answer["exceptionDetails"])
        );
        Ok(self.chromium.hide_persons_passwords(events::format_value(&answer["result"])))
    }

    /// Waits until the current tab's server has answered, or the tab opens a dialog or crashes.
    pub(super) async fn wait_for_server(&self, max_wait: Duration) {
        let is_waiting =
            |tab: &BrowserTab| tab.phase == LoadPhase::Requested && tab.dialog.is_none() && !tab.has_crashed;
        self.chromium.wait_until(max_wait, |state| !state.tab(&state.current).is_some_and(is_waiting)).await;
    }

    /// Waits for what an action set going, through redirects and new tabs, and returns the tab that is then current.
    /// `acted` is the document that was acted on, and whether its next frame is worth waiting for.
    pub async fn settle(&self, acted: Option<(&Document, bool)>) -> Self {
        let chromium = &self.chromium;
        let end = self.since + SERVER_TIMEOUT;
        let mut page = self.clone();
        let mut late_request_deadline = Instant::now();
        let mut loader = None;
        let left = |until: Instant| until.min(end + PARSE_TIMEOUT).saturating_duration_since(Instant::now());
        loop {
            if !chromium
                .wait_until(Duration::from_secs(1), |state| {
                    state.tab(&page.tab).is_none_or(|tab| tab.expected_url.is_none() || tab.dialog.is_some())
                })
                .await
            {
                page.change_tab(|tab| tab.expected_url = None);
            }
            page.wait_for_server(left(end)).await;
            page.tab = chromium.state.borrow().current.clone();
            let id = &page.tab;
            let reaches = |phase: LoadPhase| {
                move |state: &BrowserState| state.tab(id).is_none_or(|tab| tab.phase >= phase || tab.is_blocked())
            };
            let Ok(now) = page.with_tab(|tab| tab.loader.clone()) else { return page };
            // Only a document that this action brought is waited for, since an older one may never finish.
            let is_new = page.with_tab(|tab| tab.seen.as_ref().is_none_or(|seen| seen.loader != now)).unwrap_or(false);
            if loader.replace(now.clone()) != Some(now) {
                if is_new {
                    chromium.wait_until(left(Instant::now() + PARSE_TIMEOUT), reaches(LoadPhase::Loading)).await;
                }
                late_request_deadline = Instant::now() + LATE_REQUEST_TIMEOUT;
            }
            if is_new {
                chromium.wait_until(left(late_request_deadline), reaches(LoadPhase::Loaded)).await;
            }

            let activity_count = || page.with_tab(|tab| (tab.activity_count, tab.expected_url.is_some())).ok();
            let is_alive = |document: &Document| {
                chromium.state.borrow().documents.get(&document.frame) == Some(document) && document.tab == *id
            };
            let before = activity_count();
            let acted = acted.filter(|(document, _)| is_alive(document));
            let is_busy = |state: &BrowserState| {
                let fetches = |tab: &BrowserTab| {
                    tab.requests.values().any(|request| request.may_change_page && request.started >= self.since)
                };
                let is_waiting = !state.downloads.is_empty() || !state.passkey_requests.is_empty();
                state.tab(id).is_some_and(|tab| !tab.is_blocked() && (is_waiting || fetches(tab)))
            };
            chromium.wait_until(left(late_request_deadline), |state| !is_busy(state)).await;
            if let Some((document, until_drawn)) =
                page.top_document().await.ok().as_ref().map(|top| acted.unwrap_or((top, false)))
            {
                let _ = tokio::time::timeout(PARSE_TIMEOUT, page.run(document, "settle", json!([until_drawn]))).await;
            }
            let is_moving =
                page.with_tab(|tab| tab.phase == LoadPhase::Requested || tab.expected_url.is_some()).unwrap_or(true);
            let is_moving = is_moving || chromium.state.borrow().current != *id;
            let is_active = (activity_count() != before || is_busy(&chromium.state.borrow()))
                && Instant::now() < late_request_deadline;
            let is_asking = page.with_tab(|tab| tab.dialog.is_some() || tab.has_crashed).unwrap_or(false);
            if is_asking || Instant::now() >= end || !(is_moving || is_active) {
                return page;
            }
        }
    }

    /// Lists the errors and failed requests of this tab, oldest first.
    pub fn list_problems(&self) -> Result<String> {
        self.change_tab(|tab| tab.new_problems = 0);
        let lines =
            self.with_tab(|tab| tab.problems.iter().map(|problem| json!(problem).to_string()).collect::<Vec<_>>())?;
        Ok(if lines.is_empty() { "No errors and no failed requests.".into() } else { lines.join("\n") })
    }

    /// Returns what the agent should know beside the page's text.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks = self.chromium.take_notices();
        let downloads = self.chromium.state.borrow().downloads.len();
        remarks.extend((downloads > 0).then(|| format!("Downloads under way: {downloads}; see `downloads`.")));
        self.change_tab(|tab| {
            let count = std::mem::take(&mut tab.new_problems);
            remarks.extend((count > 0).then(|| format!("New errors or failed requests: {count}; see `console`.")));
            let is_busy = tab.requests.values().any(|request| request.may_change_page && request.started >= self.since);
            remarks.extend(
                (is_busy && !tab.is_blocked())
                    .then(|| "The page is still loading; `wait` for text that you expect.".into()),
            );
            remarks.extend(
                tab.file_chooser.take().map(|_| "The page asks for a file; use `upload` with that ref.".into()),
            );
        });
        remarks
    }
}
