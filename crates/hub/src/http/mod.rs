//! The routes, and the checks that come before them.

mod api;
mod guard;
mod hooks;
mod listener;
mod mailbox;
mod oauth;
mod peers;
mod request_log;

use axum::{
    Extension, Router,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::Response,
    routing::{any, get, post},
};

pub(crate) use self::{listener::accept_connections, peers::peer_router};
use crate::{
    catalog, mcp, pages,
    paths::{CODE_MODE_PATH, MCP_PATH},
    state::Hub,
    web::{HttpError, Route, http_error, read_body},
};

const FORM_BYTES: usize = 32 << 10;

/// Every route, grouped by the checks that come before it. `tests/it/isolation.rs` has to have a line for each.
struct Routes {
    /// These need a token, and refuse any web page but the hub's own.
    api: Vec<Route>,
    /// These refuse any web page but the hub's own, and take a small body. Each looks for its own cookie or token.
    pages: Vec<Route>,
    /// These are guarded as the pages are, but read their own bodies.
    forms: Vec<Route>,
    /// These need a token, and answer at any host name.
    token: Vec<Route>,
    /// These have no check before them.
    open: Vec<Route>,
}

impl Routes {
    fn of(hub: &Hub) -> Self {
        Self {
            api: vec![
                (MCP_PATH, any(mcp::handle).layer(Extension(mcp::service(hub, false)))),
                (CODE_MODE_PATH, any(mcp::handle).layer(Extension(mcp::service(hub, true)))),
                ("/v1/call/{name}", post(api::call)),
                (tieline_core::link::PATH, get(api::link)),
                (tieline_core::link::RELAY_PATH, get(api::relay)),
            ],
            pages: pages::routes(hub).into_iter().chain(oauth::routes()).collect(),
            forms: pages::form_routes(),
            token: vec![
                ("/v1/messages", any(mailbox::messages)),
                ("/v1/replies", any(mailbox::replies)),
                ("/metrics", get(api::metrics)),
            ],
            open: vec![
                ("/v1/health", any(mailbox::health)),
                ("/v1/ready", get(api::ready)),
                ("/hooks/{id}", post(hooks::receive)),
                // A client probes these paths without a token, and takes only a 404 to mean that it should try the
                // next.
                ("/.well-known/{*rest}", any(async || http_error(StatusCode::NOT_FOUND, "unknown path"))),
            ],
        }
    }
}

pub(crate) fn router(hub: &Hub) -> Router {
    let group =
        |routes: Vec<Route>| routes.into_iter().fold(Router::new(), |all, (path, handler)| all.route(path, handler));
    let Routes { api, pages, forms, token, open } = Routes::of(hub);
    let authenticate = middleware::from_fn_with_state(hub.clone(), guard::authenticate);
    let same_origin = group(api)
        .route_layer(authenticate.clone())
        .merge(group(pages).layer(middleware::from_fn(read_small_body)))
        .merge(group(forms))
        .route_layer(middleware::from_fn_with_state(hub.clone(), guard::check_origin));
    group(token)
        .fallback(async || http_error(StatusCode::NOT_FOUND, "unknown path"))
        .layer(authenticate)
        .merge(group(open))
        .merge(same_origin)
        .layer(middleware::from_fn(pages::show_errors_as_pages))
        .layer(middleware::map_response(forbid_caching))
        .layer(middleware::from_fn_with_state(hub.clone(), request_log::log_request))
        .with_state(hub.clone())
}

/// Lists the path of every route, and the name of every operation.
pub fn routes_and_operations(hub: &Hub) -> Vec<&'static str> {
    let Routes { api, pages, forms, token, open } = Routes::of(hub);
    let paths = [api, pages, forms, token, open].into_iter().flatten().map(|(path, _)| path);
    paths.chain(catalog::OPERATIONS.iter().map(|entry| entry.name)).collect()
}

/// Reads a stranger's form within the limits of size and time, which the extractors lack.
async fn read_small_body(request: Request, next: middleware::Next) -> Result<Response, HttpError> {
    let (parts, body) = request.into_parts();
    Ok(next.run(Request::from_parts(parts, read_body(body, FORM_BYTES).await?.into())).await)
}

async fn forbid_caching(mut response: Response) -> Response {
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
