//! A hub behind a real PgBouncer with its default settings.

use std::{os::unix::fs::PermissionsExt, process::Stdio};

use tieline_testkit::{Server, Site, assert_has, postgres, within};
use tokio::io::{AsyncBufReadExt, BufReader};
use url::Url;

use crate::machines;

/// Points the site at a new database through PgBouncer, which listens on a socket in the folder that is returned.
async fn pool(site: &mut Site, mode: &str) -> (Server, tempfile::TempDir) {
    let direct = Url::parse(&postgres().await).unwrap();
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
    let server = direct.query_pairs().next().unwrap().1;
    let here = folder.path().display().to_string();
    // It refuses to run as root.
    let user = if rustix::process::getuid().is_root() { "user = nobody" } else { "" };
    let settings = format!(
        "[databases]\n* = host={server} user=tieline\n[pgbouncer]\nunix_socket_dir = {here}\nauth_type = any\npool_mode = {mode}\ndefault_pool_size = 40\n{user}\n"
    );
    std::fs::write(folder.path().join("settings.ini"), settings).unwrap();
    let start = ["-c", r#"PATH=$PATH:/usr/sbin exec pgbouncer "$0/settings.ini""#, &here];
    let mut pooler = Server::spawn(site.command_of("sh", &start).stderr(Stdio::piped()));
    let mut log = BufReader::new(pooler.child.stderr.take().unwrap()).lines();
    while !within("PgBouncer", log.next_line())
        .await
        .unwrap()
        .expect("this test needs pgbouncer")
        .contains("process up")
    {}
    tokio::spawn(async move { while let Ok(Some(_)) = log.next_line().await {} });
    site.env.push((
        "TIELINE_DATABASE_URL",
        format!("postgres://tieline@localhost:6432{}?host={here}", direct.path()).into(),
    ));
    (pooler, folder)
}

#[tokio::test]
async fn replicas_work_through_pgbouncer_in_session_mode() {
    let mut site = Site::on_sqlite();
    let _pooler = pool(&mut site, "session").await;
    let serve = async || site.spawn(&["serve", "--port", "0", "--json"]).ready().await;
    let near = serve().await;
    let far = serve().await;
    let laptop = machines::machine(&site, "laptop").await;
    let _host = machines::link(&laptop, &far.url).await;
    let mut app = site.app(&near);
    assert_has!(app.work("@sh touch made\n@say 한글 🙂", "completed").await["text"], "한글 🙂");
    assert_has!(site.ok(&["host", "diff", "T-001"]).await, "made");
}

#[tokio::test]
async fn transaction_mode_is_refused_by_name() {
    let mut site = Site::on_sqlite();
    let _pooler = pool(&mut site, "transaction").await;
    assert_has!(site.refused(&["serve", "--port", "0"]).await, "session mode");
}
