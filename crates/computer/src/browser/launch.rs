//! Starts Chromium, and supervises it until it ends.

use std::{fs, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::task::AbortOnDropHandle;

use super::{
    RunningChromium, addresses,
    cdp::{BROWSER_SESSION, CdpClient},
    events, profile,
};
use crate::{
    Computer,
    process::{ProgramRole, ProgramSpec, SpawnedProgram},
};

const START_TIMEOUT: Duration = Duration::from_secs(25);
/// Chromium takes the protocol on descriptors 3 and 4, and a keeper gives a program 0 and 1.
const WITH_PIPE: &str = r#"exec "$@" 3<&0 4>&1 </dev/null >/dev/null"#;

const FLAGS: &[&str] = &[
    "--remote-debugging-pipe",
    // Chromium's sandbox needs privileges that the container does not have, and `--test-type` hides the warning about
    // that.
    "--no-sandbox",
    "--test-type",
    "--no-first-run",
    "--no-default-browser-check",
    "--hide-crash-restore-bubble",
    "--disable-search-engine-choice-screen",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-breakpad",
    "--disable-hang-monitor",
    "--disable-popup-blocking",
    "--deny-permission-prompts",
    "--password-store=basic",
    // A dev server makes its own certificate. Nobody can come between the browser and a server on loopback.
    "--allow-insecure-localhost",
    // A page restored from the back-forward cache would bring back refs that were already declared stale.
    "--disable-back-forward-cache",
    // A page must keep running behind another window.
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-background-timer-throttling",
    "--disable-ipc-flooding-protection",
    // Pages are read through the pipe. AT-SPI would slow them, and show any job what their fields hold.
    "--disable-renderer-accessibility",
    "--disable-smooth-scrolling",
    "--animation-duration-scale=0",
    "--disable-gpu",
    "--enable-unsafe-swiftshader",
    "--enable-aggressive-domstorage-flushing",
    "--allow-pre-commit-input",
    // The last of these would hold a page's timers back after each input, until it has drawn a frame.
    "--disable-features=Translate,MediaRouter,OptimizationHints,AutofillServerCommunication,PaintHolding,HttpsUpgrades,\
     LensOverlay,GlobalMediaControls,RenderDocument,DeferRendererTasksAfterInput",
];

pub async fn launch(computer: &Arc<Computer>) -> Result<Arc<RunningChromium>> {
    let display = computer.desktop.display().await?;
    let program = which::which("chromium").ok().context("chromium is missing; install Debian's chromium")?;
    let private = &computer.vault.private;
    let gutter = i32::from(computer.config.gutter);
    computer.browser.profile.lock().expect("no panic under the lock").make_ready(&computer.vault)?;
    let extension = private.join("extension");
    fs::create_dir_all(&extension)?;
    fs::write(extension.join("manifest.json"), include_str!("extension/manifest.json"))?;
    fs::write(extension.join("tieline-passkeys.js"), include_str!("extension/tieline-passkeys.js"))?;

    // A blinking caret would keep the screen from ever being still. Pages keep their own animations.
    fs::create_dir_all(private.join(".config/gtk-3.0"))?;
    fs::write(private.join(".config/gtk-3.0/settings.ini"), "[Settings]\ngtk-cursor-blink=false\n")?;

    let mut command: Vec<String> = ["sh", "-c", WITH_PIPE, "sh"].map(Into::into).into();
    command.push(program.display().to_string());
    command.extend(FLAGS.iter().map(|flag| (*flag).into()));
    command.extend([
        format!("--user-data-dir={}", private.join(profile::FOLDER).display()),
        format!("--disable-extensions-except={}", extension.display()),
        format!("--load-extension={}", extension.display()),
        format!("--window-position={gutter},{gutter}"),
        format!("--window-size={},{}", display.screen[2] - 2 * gutter, display.screen[3] - 2 * gutter),
        "about:blank".into(),
    ]);
    let spec = ProgramSpec { command, terminal: None, role: ProgramRole::Browser };
    let SpawnedProgram { mut keeper_socket, stdout, mut stderr, gone } =
        computer.jobs.spawner.spawn(&spec, |command| {
            computer.session.prepare(command);
            // Jobs can write in the home and the session's folder, and settings there can name code to load.
            command.current_dir(private).envs([("HOME", private), ("TMPDIR", private), ("XDG_RUNTIME_DIR", private)]);
            command
                .env_remove("XDG_CONFIG_DIRS")
                .envs([("DBUS_SESSION_BUS_ADDRESS", "disabled:"), ("NO_AT_BRIDGE", "1")]);
        })?;

    let (cdp, mut outgoing) = CdpClient::new();
    let chromium = Arc::new(RunningChromium {
        computer: computer.clone(),
        cdp,
        state: Default::default(),
        closing: Default::default(),
        gone: Default::default(),
    });
    let stderr_task = tokio::spawn(async move {
        let mut stderr_start = Vec::new();
        let _ = (&mut stderr).take(2000).read_to_end(&mut stderr_start).await;
        let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
        String::from_utf8_lossy(&stderr_start).into_owned()
    });
    let running = chromium.clone();
    tokio::spawn(async move {
        let chromium = &running;
        let (mut from, mut to) = keeper_socket.split();
        let write = async {
            while let Some(bytes) = outgoing.recv().await
                && to.write_all(&bytes).await.is_ok()
            {}
        };
        let sealing_task = AbortOnDropHandle::new(tokio::spawn(profile::keep_sealed(chromium.clone())));
        let mut pid_and_code = [0; 5];
        tokio::select! {
            () = chromium.cdp.listen(stdout, |event| events::handle_event(chromium, event)) => {}
            () = write => {}
            _ = from.read_exact(&mut pid_and_code) => {}
            () = chromium.closing.cancelled() => {}
        }
        chromium.closing.cancel();
        chromium.cdp.close();
        drop((keeper_socket, sealing_task));
        let _ = gone.await;
        profile::seal_files(chromium).await;
        chromium.gone.cancel();
    });

    let set_up = async {
        let cdp = &chromium.cdp;
        let downloads = private.join("downloads");
        let behavior = json!({ "behavior": "allowAndName", "downloadPath": downloads, "eventsEnabled": true });
        let kinds = json!([{ "type": "page" }, { "type": "service_worker" }]);
        let attach = json!({ "autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": kinds });
        tokio::try_join!(
            cdp.call(BROWSER_SESSION, "Fetch.enable", addresses::intercepted()),
            cdp.call(BROWSER_SESSION, "Browser.setDownloadBehavior", behavior),
            cdp.call(BROWSER_SESSION, "Target.setDiscoverTargets", json!({ "discover": true })),
            cdp.call(BROWSER_SESSION, "Target.setAutoAttach", attach),
            profile::unseal_cookies(&chromium),
        )?;
        let is_ready = |state: &super::BrowserState| state.has_passkeys && state.documents.contains_key(&state.current);
        anyhow::Ok(chromium.wait_until(START_TIMEOUT, is_ready).await)
    };
    match tokio::time::timeout(START_TIMEOUT, set_up).await {
        Ok(Ok(true)) => {
            chromium.state.send_modify(|state| {
                state.is_set_up = true;
                state.notices = Vec::new();
            });
            Ok(chromium)
        }
        outcome => {
            chromium.closing.cancel();
            chromium.gone.cancelled().await;
            let why = outcome.ok().and_then(Result::err).map(|error| format!("{error:#}. ")).unwrap_or_default();
            bail!("{why}It said: {}", stderr_task.await?)
        }
    }
}
