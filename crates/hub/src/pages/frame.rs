//! The frame that every page is set in, and the context that a signed-in page is rendered with.

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header, request::Parts},
    response::{Html, IntoResponse, Response},
};
use maud::{DOCTYPE, Markup, html};
use tieline_core::{AccountId, Reader, Refusal};
use tieline_store::HubStore;

use super::{
    assets,
    forms::DashboardForm,
    parts::{csrf_field, prose},
};
use crate::{auth::sessions::BrowserSession, link::OnlineMachines, operation::Call, state::Hub, web::HttpError};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; manifest-src 'self'; frame-src 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The name, address and icon of each section in the navigation.
const SECTIONS: [(&str, &str, &str); 5] = [
    ("Home", "/", "M4 11l8-7 8 7v9h-5v-6H9v6H4z"),
    ("Tasks", "/tasks", "M9 6h11M9 12h11M9 18h11M4 6h1M4 12h1M4 18h1"),
    ("Mailbox", "/mailbox", "M3 6h18v12H3zM3 7l9 6 9-6"),
    ("Machines", "/machines", "M5 5h14v10H5zM2 19h20"),
    ("Settings", "/settings", "M4 7h8m4 0h4M4 17h4m4 0h8M14 4v6M10 14v6"),
];

/// What a page of the dashboard knows of its request. As an extractor, it shows the sign-in page to a browser that has
/// no session.
pub(super) struct PageContext {
    pub session: BrowserSession,
    pub call: Call,
    /// The address of the page.
    pub page_path: String,
    pub online: OnlineMachines,
    /// The account's sequence number before anything on the page was read.
    cursor: i64,
}

impl FromRequestParts<Hub> for PageContext {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, hub: &Hub) -> Result<Self, Response> {
        let session = BrowserSession::from_request_parts(parts, hub).await?;
        let request_id = parts.extensions.get().cloned();
        let call = Call { request_id, ..Call::new(hub, session.credential.clone(), Reader::Person) };
        let account = call.caller.account;
        let (online, cursor) = tokio::try_join!(hub.links.online(account), hub.store.head(account))
            .map_err(|error| HttpError::from(error).into_response())?;
        Ok(Self { call, session, page_path: parts.uri.to_string(), online, cursor })
    }
}

/// A hidden field's name and value.
pub(super) type HiddenField<'a> = (&'a str, &'a (dyn std::fmt::Display + Sync));

impl PageContext {
    pub fn with_page_path(self, page_path: String) -> Self {
        Self { page_path, ..self }
    }

    pub fn store(&self) -> (&HubStore, AccountId) {
        (&self.call.hub.store, self.call.caller.account)
    }

    /// Renders the form `F`, with these hidden fields before its visible ones.
    pub fn form<F: DashboardForm>(&self, hidden_fields: &[HiddenField], fields: Markup) -> Markup {
        self.form_with::<F>(None, None, hidden_fields, fields)
    }

    /// Renders a form that has a [`file_field`](super::parts::file_field).
    pub fn form_with_files<F: DashboardForm>(&self, hidden_fields: &[HiddenField], fields: Markup) -> Markup {
        self.form_with::<F>(None, Some("multipart/form-data"), hidden_fields, fields)
    }

    /// Renders a form that fields elsewhere in the page belong to.
    pub fn form_with_id<F: DashboardForm>(&self, id: &str, fields: Markup) -> Markup {
        self.form_with::<F>(Some(id), None, &[], fields)
    }

    fn form_with<F: DashboardForm>(
        &self,
        id: Option<&str>,
        encoding: Option<&str>,
        hidden_fields: &[HiddenField],
        fields: Markup,
    ) -> Markup {
        // What the form is about. The script keeps the form's draft under this key, and knows the form again by it.
        let subject = hidden_fields.iter().filter(|(name, _)| !F::PASSING_FIELDS.contains(name));
        let key = subject.fold(F::NAME.to_owned(), |key, (_, value)| format!("{key} {value}"));
        html! {
            form id=[id] method="post" action={ "/do/" (F::NAME) } enctype=[encoding] data-key=(key) data-resends[F::TAKES_KEY] {
                (csrf_field(&self.session))
                input type="hidden" name="back" value=(self.page_path);
                @for (name, value) in hidden_fields { input type="hidden" name=(name) value=(value); }
                (fields)
            }
        }
    }

    /// Renders a whole page of the dashboard, under one of [`SECTIONS`].
    pub async fn show(&self, section: &str, title: &str, body: Markup) -> Result<Response, ErrorPage> {
        self.show_with_count(section, title, self.count_waiting().await?, body).await
    }

    /// Counts what needs the owner: the open questions, and the entries of the inbox.
    pub async fn count_waiting(&self) -> Result<i64, Refusal> {
        let (store, account) = self.store();
        let (questions, tasks) = tokio::try_join!(store.count_open_questions(account), store.count_inbox(account))?;
        Ok(questions + tasks)
    }

    pub async fn show_with_count(
        &self,
        section: &str,
        title: &str,
        waiting: i64,
        body: Markup,
    ) -> Result<Response, ErrorPage> {
        let (store, account) = self.store();
        let is_on = store.agent_control(account).await?;
        let sections = SECTIONS.into_iter().filter(|(_, path, _)| *path != "/mailbox" || account == AccountId::FIRST);
        let body = html! {
            body.dashboard data-account=(account.0) data-cursor=(self.cursor) data-waiting=(waiting) data-proof=(self.session.csrf_token()) {
                nav aria-label="Main" {
                    a.brand href="/" { img src=(assets::path("icon.svg")) alt="" width="24" height="24"; "tieline" }
                    @for (name, path, icon) in sections {
                        a href=(path) aria-current=[(name == section).then_some("page")] {
                            svg viewBox="0 0 24 24" aria-hidden="true" { path d=(icon) {} }
                            span { (name) }
                            @if path == "/" {
                                span #waiting data-live {
                                    @if waiting > 0 { b.count { (waiting) span.unseen { " waiting" } } }
                                }
                            }
                        }
                    }
                }
                main {
                    p #offline .banner role="alert" hidden { "No connection to the hub. This page may be out of date." }
                    noscript { p.banner.pinned { "This page does not update itself without JavaScript." } }
                    div #control data-live {
                        @if !is_on {
                            p.banner {
                                "Agent control is off, so no app can do anything. " a href="/settings" { "Settings" }
                            }
                        }
                    }
                    div #unsent .stack {}
                    (body)
                    div #answers { div #outcome {} p #toast role="status" {} }
                }
                script type="module" src=(assets::path("dashboard.js")) {}
            }
        };
        let title = if waiting > 0 { format!("({waiting}) {title}") } else { title.into() };
        Ok(respond(StatusCode::OK, &title, &format!("{CONTENT_SECURITY_POLICY}; form-action 'self'"), body))
    }
}

/// Renders a page with no navigation. Its policy has no `form-action`, which browsers also apply to the redirect that
/// follows a consent.
pub(super) fn page(status: StatusCode, title: &str, body: Markup) -> Response {
    page_with_pictures_from("", status, title, body)
}

pub(super) fn page_with_pictures_from(origin: &str, status: StatusCode, title: &str, body: Markup) -> Response {
    let brand = html! { p.brand { img src=(assets::path("icon.svg")) alt="" width="24" height="24"; "tieline" } };
    let policy = CONTENT_SECURITY_POLICY.replace("img-src 'self'", format!("img-src 'self' {origin}").trim_end());
    respond(status, title, &policy, html! { body.plain { main { (brand) h1 { (title) } (body) } } })
}

fn respond(status: StatusCode, title: &str, policy: &str, body: Markup) -> Response {
    let whole = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1, viewport-fit=cover";
                meta name="theme-color" content="#f6f5f2" media="(prefers-color-scheme: light)";
                meta name="theme-color" content="#141618" media="(prefers-color-scheme: dark)";
                title { (title) " · tieline" }
                link rel="stylesheet" href=(assets::path("style.css"));
                link rel="icon" href=(assets::path("icon.svg"));
                link rel="apple-touch-icon" href=(assets::path("icon-192.png"));
                link rel="manifest" href=(assets::path("manifest.json"));
            }
            (body)
        }
    };
    // With no referrer at all, a browser would post the hub's own forms with the origin "null".
    let headers = [
        (header::CONTENT_SECURITY_POLICY, policy),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    (status, headers, Html(whole.into_string())).into_response()
}

/// A refusal, as a page.
pub(super) struct ErrorPage(pub Refusal);

impl<T: Into<Refusal>> From<T> for ErrorPage {
    fn from(refusal: T) -> Self {
        Self(refusal.into())
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let words = self.0.words(Reader::Person);
        problem_page(HttpError::from(self.0).status(), &words, html! {})
    }
}

pub(super) fn problem_page(status: StatusCode, words: &str, more: Markup) -> Response {
    let body = html! { p.problem { (prose(words)) } (more) p { a href="/" { "Back to the dashboard" } } };
    page(status, "That did not work", body)
}
