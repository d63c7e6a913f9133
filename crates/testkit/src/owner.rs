//! The owner in a browser that has no script: signs in, reads pages and posts forms.

use reqwest::{Client, RequestBuilder, Url, redirect::Policy};
use serde_json::Value;

use crate::{Server, Site};

pub struct Owner {
    http: Client,
    pub url: String,
    pub cookie: String,
    pub csrf_token: String,
}

impl Owner {
    pub async fn sign_in(site: &Site, server: &Server) -> Self {
        Self::by_link(&server.url, &site.ok(&["open"]).await).await
    }

    pub fn signed_out(url: &str) -> Self {
        let http = Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none()).build().unwrap();
        Self { http, url: url.into(), cookie: String::new(), csrf_token: String::new() }
    }

    pub async fn by_link(url: &str, link: &str) -> Self {
        let mut owner = Self::signed_out(url);
        let signed_in = owner.post("/open", &[("link", link)]).send().await.unwrap();
        owner.cookie = signed_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
        owner.csrf_token = field(&owner.page("/settings").await, "proof").into();
        owner
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.url)).header("cookie", &self.cookie)
    }

    pub fn post(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let body = Url::parse_with_params(&self.url, fields).unwrap().query().unwrap_or_default().to_owned();
        let request = self.http.post(format!("{}{path}", self.url)).header("cookie", &self.cookie);
        request.header("content-type", "application/x-www-form-urlencoded").body(body)
    }

    pub async fn page(&self, path: &str) -> String {
        self.get(path).send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
    }

    /// Sends one of the dashboard's forms, as its script does.
    pub async fn act(&self, name: &str, fields: &[(&str, &str)]) -> Value {
        let request = self.post(&format!("/do/{name}"), &[fields, &[("proof", &self.csrf_token)]].concat());
        request.header("accept", "application/json").send().await.unwrap().json().await.unwrap()
    }
}

/// The value of a page's first hidden field with this name.
pub fn field<'a>(page: &'a str, name: &str) -> &'a str {
    let (_, rest) =
        page.split_once(&format!("name=\"{name}\" value=\"")).unwrap_or_else(|| panic!("no {name} in {page}"));
    rest.split('"').next().unwrap()
}
