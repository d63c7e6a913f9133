//! Keeps the [state](super::state) true to the browser's events, and sets up each new tab and frame before it runs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    RunningChromium, addresses,
    cdp::{BROWSER_SESSION, CdpMessage, str_or_empty},
    downloads, lines,
    state::{BrowserState, BrowserTab, Document, LoadPhase, NetworkRequest},
    webauthn,
};

const WORLD: &str = "tieline";
const SCRIPT: &str = concat!(
    include_str!("page/watch.js"),
    include_str!("page/controls.js"),
    include_str!("page/names.js"),
    include_str!("page/read.js"),
    include_str!("page/words.js"),
    include_str!("page/picture.js"),
    include_str!("page/aim.js"),
    include_str!("page/fields.js")
);
const MAX_TABS: usize = 32;
/// This many dialogs, each straight after the last, count as a loop.
const DIALOG_LOOP: u32 = 5;
const MAX_REQUESTS: usize = 2000;

pub fn handle_event(
    chromium: &Arc<RunningChromium>,
    CdpMessage { method, params, session_id: session, .. }: CdpMessage,
) {
    match method.as_str() {
        "Fetch.requestPaused" => addresses::answer(chromium, params),
        "Runtime.bindingCalled" if params["name"] == webauthn::BINDING => {
            webauthn::handle_event(chromium, session, &params)
        }
        "Runtime.bindingCalled" => chromium.computer.desktop.note_activity(),
        "Browser.downloadWillBegin" | "Browser.downloadProgress" => downloads::handle_event(chromium, &params),
        _ if method.starts_with("Target.") => {
            chromium.state.send_modify(|state| apply_target_event(chromium, state, &method, &session, &params))
        }
        _ => {
            _ = chromium
                .state
                .send_if_modified(|state| apply_page_event(chromium, state, &method, &session, &params).is_some())
        }
    }
}

fn apply_target_event(
    chromium: &RunningChromium,
    state: &mut BrowserState,
    method: &str,
    parent: &str,
    params: &Value,
) {
    let target_info = &params["targetInfo"];
    let session = str_or_empty(&params["sessionId"]);
    let id = str_or_empty(&target_info["targetId"]);
    let url = str_or_empty(&target_info["url"]);
    let close = || chromium.cdp.send(BROWSER_SESSION, "Target.closeTarget", json!({ "targetId": id }));
    match (method, str_or_empty(&target_info["type"])) {
        ("Target.attachedToTarget", "service_worker") => {
            let is_ours = webauthn::adopt(chromium, session, url);
            chromium.cdp.send(session, "Runtime.runIfWaitingForDebugger", json!({}));
            if !is_ours {
                chromium.cdp.send(parent, "Target.detachFromTarget", json!({ "sessionId": session }));
            }
        }
        ("Target.attachedToTarget", "page") if state.tabs.len() >= MAX_TABS => {
            state.add_notice(format!("A new tab was closed, since {MAX_TABS} are open."));
            chromium.cdp.send(session, "Runtime.runIfWaitingForDebugger", json!({}));
            close();
        }
        ("Target.attachedToTarget", "page") => {
            let mut tab =
                BrowserTab { id: id.into(), session: session.into(), url: url.into(), ..BrowserTab::default() };
            tab.opener = str_or_empty(&target_info["openerId"]).into();
            tab.opened_at = jiff::Timestamp::now().as_millisecond();
            if let Some(opener) = state.tab_mut(&tab.opener) {
                if opener.expected_url.take().is_some_and(|url| url.starts_with("http")) {
                    tab.phase = LoadPhase::Requested;
                }
                state.add_notice(format!("The page opened tab {}, which is now the current one.", state.tabs.len()));
            }
            state.sessions.insert(session.into(), id.into());
            state.current = id.into();
            state.tabs.push(tab);
            set_up(chromium, session);
        }
        ("Target.attachedToTarget", _) => {
            state.sessions.insert(session.into(), state.sessions.get(parent).cloned().unwrap_or_default());
            set_up(chromium, session);
        }
        ("Target.detachedFromTarget", _) => {
            chromium.cdp.abandon(session);
            state.sessions.remove(session);
            state.documents.retain(|_, document| document.session != session);
            let Some(index) = state.tabs.iter().position(|tab| tab.session == session) else { return };
            let closed = state.tabs.remove(index);
            state.documents.retain(|_, document| document.tab != closed.id);
            if closed.id == state.current {
                state.current =
                    state.tab(&closed.opener).or(state.tabs.last()).map(|tab| tab.id.clone()).unwrap_or_default();
                if !closed.opener.is_empty() {
                    state.add_notice(format!("Tab {index} closed."));
                }
            }
        }
        ("Target.targetCreated" | "Target.targetInfoChanged", _) if url.starts_with("devtools:") => close(),
        ("Target.targetInfoChanged", "page") => {
            let Some(tab) = state.tab_mut(id) else { return };
            tab.url = url.into();
            tab.title = str_or_empty(&target_info["title"]).into();
            if !addresses::may_stay(url) {
                chromium.cdp.send(&tab.session, "Page.navigate", json!({ "url": "about:blank" }));
                state.add_notice(format!(
                    "{} is one of the browser's own pages, which are kept closed.",
                    lines::short(url)
                ));
            }
        }
        _ => {}
    }
}

fn set_up(chromium: &RunningChromium, session: &str) {
    let frames = json!([{ "type": "iframe" }]);
    for (method, params) in [
        ("Page.enable", json!({})),
        ("Runtime.enable", json!({})),
        ("Network.enable", json!({ "maxTotalBufferSize": 0, "maxResourceBufferSize": 0, "maxPostDataSize": 1 })),
        ("Log.enable", json!({})),
        ("Runtime.addBinding", json!({ "name": "tielineChanged", "executionContextName": WORLD })),
        (
            "Page.addScriptToEvaluateOnNewDocument",
            json!({ "source": SCRIPT, "worldName": WORLD, "runImmediately": true }),
        ),
        ("Page.setInterceptFileChooserDialog", json!({ "enabled": true })),
        ("Emulation.setFocusEmulationEnabled", json!({ "enabled": true })),
        (
            "Target.setAutoAttach",
            json!({ "autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": frames }),
        ),
        ("Runtime.runIfWaitingForDebugger", json!({})),
    ] {
        chromium.cdp.send(session, method, params);
    }
}

/// Applies an event of a page to the state. Returns `None` if the event changed nothing.
fn apply_page_event(
    chromium: &RunningChromium,
    state: &mut BrowserState,
    method: &str,
    session: &str,
    params: &Value,
) -> Option<()> {
    let id = state.sessions.get(session)?.clone();
    let tab = state.tabs.iter_mut().find(|tab| tab.id == id)?;
    let is_top = params["frameId"] == *id || params["frame"]["id"] == *id;
    let is_own_session = tab.session == session;
    let record_problem = |tab: &mut BrowserTab, mut problem: String| {
        chromium.computer.secrets.redactor().text(&mut problem);
        tab.record_problem(lines::short(&problem));
    };
    match method {
        "Runtime.executionContextCreated" if params["context"]["name"] == WORLD => {
            let context = &params["context"];
            let session = session.into();
            let frame = str_or_empty(&context["auxData"]["frameId"]).to_owned();
            let world = str_or_empty(&context["uniqueId"]).into();
            state
                .documents
                .insert(frame.clone(), Document { tab: id, frame, session, world, number: context["id"].as_i64()? });
        }
        "Runtime.executionContextDestroyed" => {
            state.documents.retain(|_, document| document.world != params["executionContextUniqueId"])
        }
        "Runtime.executionContextsCleared" => state.documents.retain(|_, document| document.session != session),
        "Inspector.targetCrashed" => {
            tab.has_crashed |= is_own_session;
            state.documents.retain(|_, document| document.session != session);
        }

        "Page.windowOpen" => tab.expected_url = Some(str_or_empty(&params["url"]).into()),
        "Page.frameRequestedNavigation" if is_top && tab.phase != LoadPhase::Requested => {
            tab.expected_url = Some(str_or_empty(&params["url"]).into());
        }
        "Page.frameStartedNavigating" if is_top && !str_or_empty(&params["navigationType"]).contains("ameDocument") => {
            tab.phase = LoadPhase::Requested;
            tab.loader = str_or_empty(&params["loaderId"]).into();
            tab.expected_url = None;
            tab.activity_count += 1;
        }
        "Page.frameNavigated" if is_top => {
            tab.phase = LoadPhase::Parsing;
            tab.expected_url = None;
            tab.has_crashed = false;
            tab.dialog_streak = None;
            tab.file_chooser = None;
            tab.inherited_url = None;
            let frame = &params["frame"];
            tab.url = format!(
                "{}{}",
                str_or_empty(frame.get("unreachableUrl").unwrap_or(&frame["url"])),
                str_or_empty(&frame["urlFragment"])
            );
            tab.status.take_if(|_| !tab.url.starts_with("http"));
            tab.requests.retain(|request, _| *request == tab.loader);
        }
        "Page.navigatedWithinDocument" if is_top => {
            tab.url = str_or_empty(&params["url"]).into();
            tab.expected_url = None;
        }
        "Page.domContentEventFired" if is_own_session && tab.phase == LoadPhase::Parsing => {
            tab.phase = LoadPhase::Loading
        }
        "Page.loadEventFired" if is_own_session && tab.phase != LoadPhase::Requested => tab.phase = LoadPhase::Loaded,
        "Page.frameStoppedLoading" if is_top && (tab.phase != LoadPhase::Requested || tab.loader.is_empty()) => {
            tab.phase = LoadPhase::Loaded
        }
        "Page.frameDetached" => tab.requests.retain(|_, request| request.frame != params["frameId"]),
        "Page.fileChooserOpened" => tab.file_chooser = Some((session.into(), params["backendNodeId"].as_i64()?)),

        "Page.javascriptDialogOpening" => {
            let run = tab
                .dialog_streak
                .filter(|(closed, run)| closed.elapsed() < Duration::from_millis(500) || *run >= DIALOG_LOOP);
            let run = tab.dialog_streak.insert((Instant::now(), run.map_or(0, |(_, run)| run + 1))).1;
            if run < DIALOG_LOOP {
                let mut message = str_or_empty(&params["message"]).to_owned();
                chromium.computer.secrets.redactor().text(&mut message);
                tab.dialog = Some(format!("{} {}", str_or_empty(&params["type"]), json!(lines::short(&message))));
            } else {
                let silence = json!({ "expression": "alert = confirm = prompt = () => {}" });
                chromium.cdp.send(session, "Runtime.terminateExecution", json!({}));
                chromium.cdp.send(
                    session,
                    "Page.handleJavaScriptDialog",
                    json!({ "accept": params["type"] == "beforeunload" }),
                );
                chromium.cdp.send(session, "Runtime.evaluate", silence);
                state.add_notice(
                    "The page opens dialogs in a loop, so its script was stopped and they are dismissed.".into(),
                );
            }
        }
        "Page.javascriptDialogClosed" => {
            tab.dialog = None;
            if let Some((closed, _)) = &mut tab.dialog_streak {
                *closed = Instant::now();
            }
            // The person or the agent chose to stay on the page.
            if params["result"] == false && tab.phase == LoadPhase::Requested && !tab.requests.contains_key(&tab.loader)
            {
                tab.phase = LoadPhase::Loaded;
            }
        }

        "Network.requestWillBeSent" if tab.requests.len() < MAX_REQUESTS => {
            let may_change_page = matches!(str_or_empty(&params["type"]), "Fetch" | "XHR" | "Script" | "Document");
            let label =
                format!("{} {}", str_or_empty(&params["request"]["method"]), str_or_empty(&params["request"]["url"]));
            let request = NetworkRequest {
                label,
                started: Instant::now(),
                may_change_page,
                frame: str_or_empty(&params["frameId"]).into(),
            };
            tab.requests.insert(str_or_empty(&params["requestId"]).into(), request);
            tab.activity_count += u64::from(may_change_page);
        }
        "Network.responseReceived" => {
            let id = str_or_empty(&params["requestId"]);
            let status = params["response"]["status"].as_u64()?;
            if id == tab.loader {
                tab.status = Some(status);
            }
            let request = tab.requests.get_mut(id)?;
            if id == tab.loader {
                tab.was_posted = request.label.starts_with("POST");
            }
            // A stream never ends, and nor does a body that the page does not read.
            request.may_change_page &=
                params["response"]["mimeType"] != "text/event-stream" && status < 400 && status != 204;
            if status >= 400 && !request.label.ends_with("/favicon.ico") {
                let problem = format!("{status} from {}", request.label);
                record_problem(tab, problem);
            }
        }
        "Network.loadingFinished" => drop(tab.requests.remove(str_or_empty(&params["requestId"]))),
        "Network.loadingFailed" => {
            // A download or an empty answer leaves the old page in place.
            if params["requestId"] == *tab.loader && params["errorText"] == "net::ERR_ABORTED" {
                tab.phase = LoadPhase::Loaded;
                tab.expected_url = None;
            }
            let request = tab.requests.remove(str_or_empty(&params["requestId"]));
            if let Some(request) = request.filter(|_| params["canceled"] != true) {
                record_problem(tab, format!("{} for {}", str_or_empty(&params["errorText"]), request.label));
            }
        }

        "Runtime.exceptionThrown" => {
            record_problem(tab, format!("uncaught {}", format_exception(&params["exceptionDetails"])))
        }
        "Runtime.consoleAPICalled" if matches!(str_or_empty(&params["type"]), "error" | "assert") => {
            let parts: Vec<_> = params["args"].as_array()?.iter().map(format_value).collect();
            record_problem(tab, format!("console.error {}", parts.join(" ")));
        }
        "Log.entryAdded" if params["entry"]["level"] == "error" && params["entry"]["source"] != "network" => {
            record_problem(tab, str_or_empty(&params["entry"]["text"]).into());
        }
        _ => return None,
    }
    Some(())
}

/// Formats a JavaScript value as a console would show it.
pub fn format_value(object: &Value) -> String {
    match ["value", "unserializableValue", "description", "type"].iter().find_map(|field| object.get(field)) {
        Some(Value::String(text)) => text.clone(),
        other => json!(other).to_string(),
    }
}

pub fn format_exception(details: &Value) -> String {
    details.get("exception").map_or_else(|| str_or_empty(&details["text"]).into(), format_value)
}
