//! Keeps the [state](super::state) true to the browser's events, and sets up each new tab and frame before it runs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    Live, addresses,
    cdp::{BROWSER, Message, words},
    downloads, lines,
    state::{Document, Phase, Request, State, Tab},
    webauthn,
};

const WORLD: &str = "tieline";
const SCRIPT: &str = concat!(
    include_str!("page/watch.js"),
    include_str!("page/read.js"),
    include_str!("page/aim.js"),
    include_str!("page/fields.js")
);
const TABS: usize = 32;
/// This many dialogs, each straight after the last, count as a loop.
const DIALOG_LOOP: u32 = 5;
const REQUESTS: usize = 2000;

pub fn hear(live: &Arc<Live>, Message { method, params, session_id: session, .. }: Message) {
    match method.as_str() {
        "Fetch.requestPaused" => addresses::answer(live, params),
        "Runtime.bindingCalled" if params["name"] == webauthn::BINDING => webauthn::hear(live, session, &params),
        "Runtime.bindingCalled" => live.computer.desktop.stir(),
        "Browser.downloadWillBegin" | "Browser.downloadProgress" => downloads::hear(live, &params),
        _ if method.starts_with("Target.") => {
            live.state.send_modify(|state| of_target(live, state, &method, &session, &params))
        }
        _ => _ = live.state.send_if_modified(|state| of_page(live, state, &method, &session, &params).is_some()),
    }
}

fn of_target(live: &Live, state: &mut State, method: &str, parent: &str, params: &Value) {
    let target_info = &params["targetInfo"];
    let session = words(&params["sessionId"]);
    let id = words(&target_info["targetId"]);
    let url = words(&target_info["url"]);
    let close = || live.cdp.tell(BROWSER, "Target.closeTarget", json!({ "targetId": id }));
    match (method, words(&target_info["type"])) {
        ("Target.attachedToTarget", "service_worker") => {
            let is_ours = webauthn::adopt(live, session, url);
            live.cdp.tell(session, "Runtime.runIfWaitingForDebugger", json!({}));
            if !is_ours {
                live.cdp.tell(parent, "Target.detachFromTarget", json!({ "sessionId": session }));
            }
        }
        ("Target.attachedToTarget", "page") if state.tabs.len() >= TABS => {
            state.tell(format!("A new tab was closed, since {TABS} are open."));
            live.cdp.tell(session, "Runtime.runIfWaitingForDebugger", json!({}));
            close();
        }
        ("Target.attachedToTarget", "page") => {
            let mut tab = Tab { id: id.into(), session: session.into(), url: url.into(), ..Tab::default() };
            tab.opener = words(&target_info["openerId"]).into();
            tab.opened_at = jiff::Timestamp::now().as_millisecond();
            if let Some(opener) = state.tab_mut(&tab.opener) {
                if opener.expects.take().is_some_and(|url| url.starts_with("http")) {
                    tab.phase = Phase::Requested;
                }
                state.tell(format!("The page opened tab {}, which is now the current one.", state.tabs.len()));
            }
            state.sessions.insert(session.into(), id.into());
            state.current = id.into();
            state.tabs.push(tab);
            set_up(live, session);
        }
        ("Target.attachedToTarget", _) => {
            state.sessions.insert(session.into(), state.sessions.get(parent).cloned().unwrap_or_default());
            set_up(live, session);
        }
        ("Target.detachedFromTarget", _) => {
            live.cdp.abandon(session);
            state.sessions.remove(session);
            state.documents.retain(|_, document| document.session != session);
            let Some(index) = state.tabs.iter().position(|tab| tab.session == session) else { return };
            let closed = state.tabs.remove(index);
            state.documents.retain(|_, document| document.tab != closed.id);
            if closed.id == state.current {
                state.current =
                    state.tab(&closed.opener).or(state.tabs.last()).map(|tab| tab.id.clone()).unwrap_or_default();
                if !closed.opener.is_empty() {
                    state.tell(format!("Tab {index} closed."));
                }
            }
        }
        ("Target.targetCreated" | "Target.targetInfoChanged", _) if url.starts_with("devtools:") => close(),
        ("Target.targetInfoChanged", "page") => {
            let Some(tab) = state.tab_mut(id) else { return };
            tab.url = url.into();
            tab.title = words(&target_info["title"]).into();
            if !addresses::may_stay(url) {
                live.cdp.tell(&tab.session, "Page.navigate", json!({ "url": "about:blank" }));
                state.tell(format!("{} is one of the browser's own pages, which are kept closed.", lines::short(url)));
            }
        }
        _ => {}
    }
}

fn set_up(live: &Live, session: &str) {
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
        live.cdp.tell(session, method, params);
    }
}

/// Applies an event of a page to the state. Returns `None` if the event changed nothing.
fn of_page(live: &Live, state: &mut State, method: &str, session: &str, params: &Value) -> Option<()> {
    let id = state.sessions.get(session)?.clone();
    let tab = state.tabs.iter_mut().find(|tab| tab.id == id)?;
    let is_top = params["frameId"] == *id || params["frame"]["id"] == *id;
    let is_own_session = tab.session == session;
    let complain = |tab: &mut Tab, mut problem: String| {
        live.computer.secrets.redactor().text(&mut problem);
        tab.complain(lines::short(&problem));
    };
    match method {
        "Runtime.executionContextCreated" if params["context"]["name"] == WORLD => {
            let context = &params["context"];
            let session = session.into();
            let frame = words(&context["auxData"]["frameId"]).to_owned();
            let world = words(&context["uniqueId"]).into();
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

        "Page.windowOpen" => tab.expects = Some(words(&params["url"]).into()),
        "Page.frameRequestedNavigation" if is_top && tab.phase != Phase::Requested => {
            tab.expects = Some(words(&params["url"]).into());
        }
        "Page.frameStartedNavigating" if is_top && !words(&params["navigationType"]).contains("ameDocument") => {
            tab.phase = Phase::Requested;
            tab.loader = words(&params["loaderId"]).into();
            tab.expects = None;
            tab.stirs += 1;
        }
        "Page.frameNavigated" if is_top => {
            tab.phase = Phase::Parsing;
            tab.expects = None;
            tab.has_crashed = false;
            tab.dialog_run = None;
            tab.chooser = None;
            tab.inherited = None;
            let frame = &params["frame"];
            tab.url = format!(
                "{}{}",
                words(frame.get("unreachableUrl").unwrap_or(&frame["url"])),
                words(&frame["urlFragment"])
            );
            tab.status.take_if(|_| !tab.url.starts_with("http"));
            tab.requests.retain(|request, _| *request == tab.loader);
        }
        "Page.navigatedWithinDocument" if is_top => {
            tab.url = words(&params["url"]).into();
            tab.expects = None;
        }
        "Page.domContentEventFired" if is_own_session && tab.phase == Phase::Parsing => tab.phase = Phase::Loading,
        "Page.loadEventFired" if is_own_session && tab.phase != Phase::Requested => tab.phase = Phase::Loaded,
        "Page.frameStoppedLoading" if is_top && (tab.phase != Phase::Requested || tab.loader.is_empty()) => {
            tab.phase = Phase::Loaded
        }
        "Page.frameDetached" => tab.requests.retain(|_, request| request.frame != params["frameId"]),
        "Page.fileChooserOpened" => tab.chooser = Some((session.into(), params["backendNodeId"].as_i64()?)),

        "Page.javascriptDialogOpening" => {
            let run = tab
                .dialog_run
                .filter(|(closed, run)| closed.elapsed() < Duration::from_millis(500) || *run >= DIALOG_LOOP);
            let run = tab.dialog_run.insert((Instant::now(), run.map_or(0, |(_, run)| run + 1))).1;
            if run < DIALOG_LOOP {
                let mut message = words(&params["message"]).to_owned();
                live.computer.secrets.redactor().text(&mut message);
                tab.dialog = Some(format!("{} {}", words(&params["type"]), json!(lines::short(&message))));
            } else {
                let silence = json!({ "expression": "alert = confirm = prompt = () => {}" });
                live.cdp.tell(session, "Runtime.terminateExecution", json!({}));
                live.cdp.tell(
                    session,
                    "Page.handleJavaScriptDialog",
                    json!({ "accept": params["type"] == "beforeunload" }),
                );
                live.cdp.tell(session, "Runtime.evaluate", silence);
                state
                    .tell("The page opens dialogs in a loop, so its script was stopped and they are dismissed.".into());
            }
        }
        "Page.javascriptDialogClosed" => {
            tab.dialog = None;
            if let Some((closed, _)) = &mut tab.dialog_run {
                *closed = Instant::now();
            }
            // The person or the agent chose to stay on the page.
            if params["result"] == false && tab.phase == Phase::Requested && !tab.requests.contains_key(&tab.loader) {
                tab.phase = Phase::Loaded;
            }
        }

        "Network.requestWillBeSent" if tab.requests.len() < REQUESTS => {
            let matters = matches!(words(&params["type"]), "Fetch" | "XHR" | "Script" | "Document");
            let label = format!("{} {}", words(&params["request"]["method"]), words(&params["request"]["url"]));
            let request = Request { label, started: Instant::now(), matters, frame: words(&params["frameId"]).into() };
            tab.requests.insert(words(&params["requestId"]).into(), request);
            tab.stirs += u64::from(matters);
        }
        "Network.responseReceived" => {
            let id = words(&params["requestId"]);
            let status = params["response"]["status"].as_u64()?;
            if id == tab.loader {
                tab.status = Some(status);
            }
            let request = tab.requests.get_mut(id)?;
            if id == tab.loader {
                tab.was_posted = request.label.starts_with("POST");
            }
            // A stream never ends, and nor does a body that the page does not read.
            request.matters &= params["response"]["mimeType"] != "text/event-stream" && status < 400 && status != 204;
            if status >= 400 && !request.label.ends_with("/favicon.ico") {
                let problem = format!("{status} from {}", request.label);
                complain(tab, problem);
            }
        }
        "Network.loadingFinished" => drop(tab.requests.remove(words(&params["requestId"]))),
        "Network.loadingFailed" => {
            // A download or an empty answer leaves the old page in place.
            if params["requestId"] == *tab.loader && params["errorText"] == "net::ERR_ABORTED" {
                tab.phase = Phase::Loaded;
                tab.expects = None;
            }
            let request = tab.requests.remove(words(&params["requestId"]));
            if let Some(request) = request.filter(|_| params["canceled"] != true) {
                complain(tab, format!("{} for {}", words(&params["errorText"]), request.label));
            }
        }

        "Runtime.exceptionThrown" => complain(tab, format!("uncaught {}", thrown(&params["exceptionDetails"]))),
        "Runtime.consoleAPICalled" if matches!(words(&params["type"]), "error" | "assert") => {
            let parts: Vec<_> = params["args"].as_array()?.iter().map(shown).collect();
            complain(tab, format!("console.error {}", parts.join(" ")));
        }
        "Log.entryAdded" if params["entry"]["level"] == "error" && params["entry"]["source"] != "network" => {
            complain(tab, words(&params["entry"]["text"]).into());
        }
        _ => return None,
    }
    Some(())
}

/// Formats a JavaScript value as a console would show it.
pub fn shown(object: &Value) -> String {
    match ["value", "unserializableValue", "description", "type"].iter().find_map(|field| object.get(field)) {
        Some(Value::String(text)) => text.clone(),
        other => json!(other).to_string(),
    }
}

pub fn thrown(details: &Value) -> String {
    details.get("exception").map_or_else(|| words(&details["text"]).into(), shown)
}
