//! The viewer's Files: listing the home, uploading into it and downloading from it.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::Context;
use axum::{
    Json, Router,
    body::{Body, HttpBody},
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures::TryStreamExt;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use crate::{
    Computer,
    server::{RouteError, RouteResult},
};

const TICKET_LIFETIME: Duration = Duration::from_secs(30);
const MAX_UPLOAD_BYTES: u64 = 4 << 30;
const TOO_LARGE: &str = "it is over 4 GiB; split it, or share its folder with --workspace";

/// A browser sends no header with a download, so it is given an address that works once, for one file.
#[derive(Default)]
pub struct DownloadTickets(Mutex<HashMap<String, (PathBuf, Instant)>>);

#[derive(Deserialize)]
struct PathQuery {
    #[serde(default)]
    path: PathBuf,
}

type ComputerState = State<Arc<Computer>>;

pub fn routes() -> Router<Arc<Computer>> {
    Router::new().route("/files", get(list).put(upload)).route("/files/download", post(ticket))
}

async fn list(State(computer): ComputerState, Query(PathQuery { path }): Query<PathQuery>) -> RouteResult<Json<Value>> {
    Ok(Json(json!({ "entries": computer.home.list(&computer.home.relative_path_through_links(&path)?)? })))
}

/// Saves an upload. An existing file of the same name is kept, and the upload's name gets a number.
async fn upload(
    State(computer): ComputerState,
    Query(PathQuery { path }): Query<PathQuery>,
    body: Body,
) -> RouteResult<Json<Value>> {
    let path = computer.home.relative_path(&path)?;
    let folder = computer.home.relative_path_through_links(path.parent().unwrap_or(&path))?;
    let path = folder.join(path.file_name().context("`path` names no file")?);
    let path = path.strip_prefix(".").unwrap_or(&path).to_owned();
    if body.size_hint().lower() > MAX_UPLOAD_BYTES {
        return Err(RouteError(StatusCode::PAYLOAD_TOO_LARGE, TOO_LARGE.into()));
    }
    let mut body = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(std::io::Error::other)));
    let saving = tokio::task::spawn_blocking(move || {
        computer.home.add(&path, |file| {
            match std::io::copy(&mut std::io::Read::take(&mut body, MAX_UPLOAD_BYTES + 1), file)? {
                0..=MAX_UPLOAD_BYTES => Ok(()),
                _ => Err(std::io::Error::other(TOO_LARGE)),
            }
        })
    });
    Ok(Json(json!({ "path": saving.await.context("the upload stopped")?? })))
}

async fn ticket(
    State(computer): ComputerState,
    Query(PathQuery { path }): Query<PathQuery>,
) -> RouteResult<Json<Value>> {
    let path = computer.home.relative_path_through_links(&path)?;
    let ticket = hex::encode(rand::random::<[u8; 16]>());
    computer.home.open_file(&path)?;
    let mut tickets = computer.tickets.0.lock().expect("no panic under the lock");
    tickets.retain(|_, (_, given)| given.elapsed() < TICKET_LIFETIME);
    tickets.insert(ticket.clone(), (path, Instant::now()));
    Ok(Json(json!({ "url": format!("files/download/{ticket}") })))
}

/// Sends a ticket's file. Whatever the file is, a browser only saves it, so no HTML of the agent's runs where the token
/// is.
pub async fn download(State(computer): ComputerState, Path(ticket): Path<String>) -> RouteResult<Response> {
    let given = computer.tickets.0.lock().expect("no panic under the lock").remove(&ticket);
    let Some((path, _)) = given.filter(|(_, given)| given.elapsed() < TICKET_LIFETIME) else {
        return Err(RouteError(
            StatusCode::NOT_FOUND,
            "this address was used or is too old; download the file again".into(),
        ));
    };
    let file = computer.home.open_file(&path)?.into_std();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let disposition = format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(&name, NON_ALPHANUMERIC));
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, &disposition),
        (header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 << 10)))
        .into_response())
}
