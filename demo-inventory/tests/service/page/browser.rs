//! Headless Chromium, driven through WebDriver.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use fenced_tests::eventually;
use fenced_tests::servers::{Port, Sandbox, find_program};
use fenced_tests::service::{Client, Instance};
use serde_json::{Value, json};

// WebDriver's codes for keys.
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const END: &str = "\u{e010}";
pub const HOME: &str = "\u{e011}";
pub const UP: &str = "\u{e013}";
pub const RIGHT: &str = "\u{e014}";

/// A browser that shows one instance's page. Dropping it ends the browser.
pub struct Browser {
    driver: Client,
    session: String,
    _process: (Sandbox, Port),
}

impl Browser {
    /// Opens the page on a screen `width` pixels wide.
    pub async fn visit(instance: &Instance, width: u32) -> Result<Self> {
        let (sandbox, port) = (Sandbox::new("browser")?, Port::reserve()?);
        let mut command = Command::new(find_program("chromedriver")?);
        command.arg(format!("--port={}", port.address().port())).env("TMPDIR", sandbox.directory());
        sandbox.spawn(&command)?;
        let driver = Client::new(port.address())?;
        let answers = || async { driver.get("/status").send().await.map(Some) };
        eventually("chromedriver answers", answers).await.with_context(|| sandbox.log_tail())?;

        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        if nix::unistd::Uid::effective().is_root() {
            flags.push("--no-sandbox");
        }
        let screen = json!({ "width": width, "height": 900, "mobile": false, "touch": false });
        let wishes = json!({ "capabilities": { "alwaysMatch": {
            "goog:loggingPrefs": { "browser": "SEVERE" },
            "goog:chromeOptions": {
                "binary": find_program("chromium")?,
                "args": flags,
                "mobileEmulation": { "deviceMetrics": screen },
            },
        }}});
        let opened = driver.post("/session", &wishes).send().await?.expect(200)?;
        let session = opened["value"]["sessionId"].as_str().context("no session")?.to_owned();
        let browser = Self { driver, session, _process: (sandbox, port) };
        browser.call("url", json!({ "url": format!("http://{}/", instance.address()) })).await?;
        Ok(browser)
    }

    pub async fn click(&self, selector: &str) -> Result<()> {
        let element = self.find(selector).await?;
        self.call(&format!("element/{element}/click"), json!({})).await.map(drop)
    }

    /// Focuses an element, and presses `keys` there.
    pub async fn press_on(&self, selector: &str, keys: &str) -> Result<()> {
        self.script("document.querySelector(arguments[0]).focus()", selector).await?;
        self.press(keys).await
    }

    /// Presses `keys`, wherever the focus is.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key }));
        let strokes: Vec<_> = keys.chars().flat_map(stroke).collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.call("actions", json!({ "actions": [keyboard] })).await.map(drop)
    }

    /// The text of an element, as it is rendered.
    pub async fn text(&self, selector: &str) -> Result<String> {
        let text = self.script("return document.querySelector(arguments[0]).innerText", selector);
        Ok(text.await?.as_str().context("no text")?.to_owned())
    }

    /// Fails unless an element's text contains `wanted`.
    pub async fn shows(&self, selector: &str, wanted: &str) -> Result<()> {
        let text = self.text(selector).await?;
        ensure!(text.contains(wanted), "{selector} lacks {wanted:?}:\n{text}");
        Ok(())
    }

    /// Fails if the page, with anything that overflows it, is over `limit` pixels wide.
    pub async fn fits(&self, limit: u32) -> Result<()> {
        let width = self.script("return document.documentElement.scrollWidth", "").await?;
        let fits = width.as_u64().is_some_and(|width| width <= limit.into());
        ensure!(fits, "the page is {width} pixels wide");
        Ok(())
    }

    /// Fails if a script has thrown, a file is missing or the security policy has blocked anything.
    pub async fn check_console(&self) -> Result<()> {
        let errors = self.call("se/log", json!({ "type": "browser" })).await?;
        ensure!(errors == json!([]), "the console shows {errors:#}");
        Ok(())
    }

    async fn script(&self, script: &str, argument: &str) -> Result<Value> {
        self.call("execute/sync", json!({ "script": script, "args": [argument] })).await
    }

    async fn find(&self, selector: &str) -> Result<String> {
        let found = self.call("element", json!({ "using": "css selector", "value": selector }));
        let found = found.await?;
        let id = found.as_object().and_then(|reference| reference.values().next()?.as_str());
        Ok(id.context("no element")?.to_owned())
    }

    async fn call(&self, command: &str, body: Value) -> Result<Value> {
        let path = format!("/session/{}/{command}", self.session);
        Ok(self.driver.post(&path, &body).send().await?.expect(200)?["value"].take())
    }
}
