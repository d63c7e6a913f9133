//! What the browser has said of its tabs. Events change it, and callers wait on it.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use tokio_util::sync::CancellationToken;

use super::lines::PageReading;

const MAX_NOTICES: usize = 10;
const MAX_PROBLEMS: usize = 100;

#[derive(Default)]
pub struct BrowserState {
    /// The open tabs, oldest first.
    pub tabs: Vec<BrowserTab>,
    pub current: String,
    /// The tab of each session. A frame from another site has a session of its own.
    pub sessions: HashMap<String, String>,
    /// The documents, by frame id. A tab's id is also the id of its top frame.
    pub documents: HashMap<String, Document>,
    /// Downloads under way: each one's id, and the name that its site suggested.
    pub downloads: HashMap<String, String>,
    pub notices: Vec<String>,
    /// The passwords that a person typed and left in a field.
    pub persons_passwords: HashSet<String>,
    pub has_passkeys: bool,
    pub passkey_requests: HashMap<i64, CancellationToken>,
    /// Whether the launch has finished. Until the saved cookies are restored, the browser has none worth saving.
    pub is_set_up: bool,
}

/// Our isolated JavaScript world in one document.
#[derive(Clone, PartialEq)]
pub struct Document {
    pub tab: String,
    pub frame: String,
    pub session: String,
    /// The world's unique id, which is never used for another document.
    pub world: String,
    pub number: i64,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum LoadPhase {
    /// The server has not answered. Until it does, the browser holds back all calls into the page.
    Requested,
    Parsing,
    Loading,
    #[default]
    Loaded,
}

pub struct NetworkRequest {
    pub label: String,
    pub started: Instant,
    /// Whether the page may change once the request is answered.
    pub may_change_page: bool,
    pub frame: String,
}

#[derive(Default)]
pub struct BrowserTab {
    pub id: String,
    pub session: String,
    pub opener: String,
    pub url: String,
    pub title: String,
    pub opened_at: i64,
    pub phase: LoadPhase,
    /// The request for the newest document, and its status.
    pub loader: String,
    pub status: Option<u64>,
    pub was_posted: bool,
    /// An address that the page has said it will open, here or in a new tab.
    pub expected_url: Option<String>,
    /// This count goes up with each navigation and each request that may change the page.
    pub activity_count: u64,
    pub requests: HashMap<String, NetworkRequest>,
    pub dialog: Option<String>,
    /// When the last dialog closed, and how many came straight after another.
    pub dialog_streak: Option<(Instant, u32)>,
    /// The session and the node of a file input that the page asked to have filled.
    pub file_chooser: Option<(String, i64)>,
    pub has_crashed: bool,
    /// Whether the tab plays a phone.
    pub is_phone: bool,
    /// The address of the tab that this tab replaced, until this tab has a page of its own.
    pub inherited_url: Option<String>,
    pub problems: VecDeque<String>,
    pub new_problems: usize,
    /// The reading of this tab that the agent was last shown.
    pub seen: Option<Arc<PageReading>>,
}

impl BrowserState {
    pub fn tab(&self, id: &str) -> Option<&BrowserTab> {
        self.tabs.iter().find(|tab| tab.id == id)
    }

    pub fn tab_mut(&mut self, id: &str) -> Option<&mut BrowserTab> {
        self.tabs.iter_mut().find(|tab| tab.id == id)
    }

    pub fn add_notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) && self.notices.len() < MAX_NOTICES {
            self.notices.push(notice);
        }
    }
}

impl BrowserTab {
    pub fn record_problem(&mut self, problem: String) {
        self.problems.drain(..self.problems.len().saturating_sub(MAX_PROBLEMS - 1));
        self.problems.push_back(problem);
        self.new_problems += 1;
    }

    /// Returns the address that a reload should open.
    pub fn address(&self) -> String {
        self.inherited_url.as_ref().unwrap_or(&self.url).clone()
    }

    /// Returns whether a call into the tab's page would go unanswered.
    pub fn is_blocked(&self) -> bool {
        self.dialog.is_some() || self.has_crashed || self.phase == LoadPhase::Requested
    }
}
