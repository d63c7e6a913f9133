//! Answers the hub's queries.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tieline_core::{
    LivePage, Refusal, limits,
    link::{self, AnyQuery, ComputerTarget, ComputerToolQuery, LiveQuery, Query},
    text,
};

use crate::{computer, host::Host, hub_address::HubAddress, supervisors, tasks};

const DESKTOP_DIAL_TIMEOUT: Duration = Duration::from_secs(15);

const LIVE_OUTPUT_WAIT: Duration = Duration::from_secs(20);
/// A watcher of a flood gets one page in each interval, so that masking it takes little from other tasks.
const FLOOD_INTERVAL: Duration = Duration::from_millis(200);
const FLOOD_BYTES: usize = 32 << 10;

/// Answers one query. `silence` is how long the hub may say nothing on a viewer's connection.
pub(super) async fn answer(
    host: &Host,
    hub: &HubAddress,
    silence: Duration,
    query: AnyQuery,
) -> Result<Value, Refusal> {
    let as_refusal = |error: anyhow::Error| Refusal::unavailable(host.masker.mask(&format!("{error:#}")));
    run(host, hub, silence, query).await.map_err(|error| error.downcast().unwrap_or_else(as_refusal))
}

async fn run(host: &Host, hub: &HubAddress, silence: Duration, query: AnyQuery) -> Result<Value> {
    Ok(match query {
        AnyQuery::Profile(query) => query.reply(tasks::profile(host, &host.policy()?)),
        AnyQuery::Choices(query) => query.reply(tasks::profile_with_all_choices(host, &host.policy()?).await),
        AnyQuery::Live(query) => query.reply(read_live_output(host, &query).await?),
        AnyQuery::Diff(query) => {
            supervisors::require_own_branches(host)?;
            query.reply(tasks::diff_page(host, &query).await?)
        }
        AnyQuery::Picture(query) => {
            supervisors::require_own_branches(host)?;
            query.reply(tasks::picture(host, &query).await?)
        }
        AnyQuery::Land(query) => {
            supervisors::require_own_branches(host)?;
            query.reply(tasks::land_for_hub(host, query.task, query.landing.clone()).await?)
        }
        AnyQuery::LandingOutcome(query) => query.reply(tasks::outcome_for_hub(host, query.task).await?),
        AnyQuery::Delivered(query) => {
            query.reply(supervisors::record_deliveries(host, &query.events, &query.app, query.reference.clone()).await?)
        }
        AnyQuery::View(query) => {
            let dialling = computer::relay(host.computers.of(query.task)?, hub, &query.ticket, silence);
            tokio::time::timeout(DESKTOP_DIAL_TIMEOUT, dialling).await.context("the desktop did not answer")??;
            query.reply(())
        }
        AnyQuery::Tool(query) => call_computer_tool(host, query).await?,
        AnyQuery::Unknown => bail!(link::unknown_to_this_host()),
    })
}

async fn read_live_output(host: &Host, query: &LiveQuery) -> Result<LivePage> {
    let mut events = host.store.watch_events()?;
    let mut deadline = pin!(tokio::time::sleep(LIVE_OUTPUT_WAIT));
    loop {
        let (page, changed) = host.live_output.read(query.task, query.cursor);
        if page.pieces.iter().any(|piece| piece.text.len() > FLOOD_BYTES) {
            tokio::time::sleep(FLOOD_INTERVAL).await;
        }
        if !page.pieces.is_empty() || !query.waits {
            return Ok(page);
        }
        tokio::select! {
            () = changed => {}
            () = events.changed() => return Ok(page),
            () = &mut deadline => return Ok(page),
        }
    }
}

/// Calls a tool for an app. The result's text is masked and cut to size, and its pictures are unchanged.
async fn call_computer_tool(host: &Host, query: ComputerToolQuery) -> Result<Value> {
    let client = match query.computer {
        ComputerTarget::Task(task) => host.computers.of(task)?,
        ComputerTarget::Shared(name) => computer::named::shared(&host.layout, &host.policy()?, name).await?,
    };
    let mut result = client.call(&format!("app {}", query.holder), &query.tool, query.arguments.into()).await?;
    for block in result["content"].as_array_mut().into_iter().flatten() {
        if let Some(Value::String(words)) = block.get_mut("text") {
            host.masker.mask_in_place(words);
            if words.len() > 2 * limits::RESULT_BYTES {
                *words = format!("{}\n[cut: ask for less at a time]", text::head(words, 2 * limits::RESULT_BYTES));
            }
        }
    }
    Ok(json!({ "content": result["content"].take(), "isError": result["isError"] == true }))
}
