//! Shows a browser a page where any other caller gets an error as JSON or as bare text.

use axum::{
    extract::{MatchedPath, Request},
    http::{HeaderMap, HeaderName, Method, StatusCode, header},
    middleware::Next,
    response::Response,
};
use serde_json::Value;
use tieline_core::text;

use super::frame::problem_page;

const ERROR_BYTES: usize = 64 << 10;

fn names_html(headers: &HeaderMap, name: HeaderName) -> bool {
    headers.get(name).is_some_and(|value| value.as_bytes().starts_with(b"text/html"))
}

pub(crate) async fn show_errors_as_pages(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let is_opened_by_a_person = request.method() == Method::GET
        && names_html(headers, header::ACCEPT)
        && !headers.contains_key(header::AUTHORIZATION);
    let has_route = request.extensions().get::<MatchedPath>().is_some();
    let response = next.run(request).await;
    let status = response.status();
    if !is_opened_by_a_person || status.as_u16() < 400 || names_html(response.headers(), header::CONTENT_TYPE) {
        return response;
    }
    let (parts, body) = response.into_parts();
    let body = axum::body::to_bytes(body, ERROR_BYTES).await.unwrap_or_default();
    let error = serde_json::from_slice::<Value>(&body).ok();
    match error.as_ref().and_then(|error| error["error"].as_str()).filter(|_| has_route) {
        Some(words) => {
            let mut page = problem_page(status, &text::shorten(words, 2000), maud::html! {});
            for name in [header::RETRY_AFTER, header::WWW_AUTHENTICATE] {
                page.headers_mut().extend(parts.headers.get(&name).map(|value| (name, value.clone())));
            }
            page
        }
        // An error that is not the hub's own JSON is about a part of the address that could not be read.
        None => problem_page(
            StatusCode::NOT_FOUND,
            "There is no page at this address. Check it for a slip.",
            maud::html! {},
        ),
    }
}
