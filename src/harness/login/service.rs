//! Who issues a subscription's tokens, and which routes take them.
//!
//! The endpoints and the ids of the public clients are from `dist/auth/oauth` of
//! @earendil-works/pi-ai 1.11.0. Claude Code 2.1.358, Codex 0.177.3 and OpenCode 1.19.5 hold the same
//! ones. Google's are from the bundle of Gemini CLI 0.72.0.

#[derive(Debug)]
pub(super) struct Service {
    /// Where the access token may go. These leave out whatever issues tokens or keys, or manages
    /// the account.
    pub(super) routes: &'static [&'static str],
    pub(super) token_url: &'static str,
    pub(super) client: Client,
    pub(super) body: Body,
    pub(super) resource: Option<&'static str>,
    pub(super) shape: Shape,
}

#[derive(Debug)]
pub(super) enum Client {
    Public(&'static str),
    /// Each login was issued its own, which the file holds.
    InFile,
    /// It has a secret, which only the user's own install of the CLI holds.
    InGemini,
}

#[derive(Debug)]
pub(super) enum Body {
    Json,
    Form,
}

/// What the CLIs expect an access token to look like.
#[derive(Debug)]
pub(super) enum Shape {
    Prefixed(&'static str),
    Jwt,
}

pub(super) static ANTHROPIC: Service = Service {
    routes: &[
        "POST api.anthropic.com/v1/messages",
        "GET api.anthropic.com/v1/models",
        "GET api.anthropic.com/api/oauth/profile",
        "GET api.anthropic.com/api/oauth/usage",
        "GET api.anthropic.com/api/claude_code",
    ],
    token_url: "https://platform.claude.com/v1/oauth/token",
    client: Client::Public("9d1c250a-e61b-44d9-88ed-5944d1962f5e"),
    body: Body::Json,
    resource: None,
    shape: Shape::Prefixed("sk-ant-oat01-"),
};

pub(super) static CODEX: Service = Service {
    routes: &[
        "GET chatgpt.com/backend-api/codex/models",
        "POST chatgpt.com/backend-api/codex/responses",
        "GET chatgpt.com/backend-api/wham/usage",
        "GET chatgpt.com/backend-api/wham/rate-limit-reset-credits",
        // Codex asks here which server has the account, before any model request.
        "GET chatgpt.com/backend-api/wham/accounts/check",
        // The user's settings, and what an organisation requires.
        "GET chatgpt.com/backend-api/wham/settings/user",
        "GET chatgpt.com/backend-api/wham/config",
    ],
    token_url: "https://auth.openai.com/oauth/token",
    client: Client::Public("app_EMoamEEZ73f0CkXaXp7hrann"),
    body: Body::Form,
    resource: None,
    shape: Shape::Jwt,
};

/// "Sign in with ChatGPT", which gives a token for the ordinary API.
pub(super) static OPENAI: Service = Service {
    routes: &["POST api.openai.com/v1/responses"],
    token_url: "https://auth.openai.com/api/accounts/oauth/token",
    client: Client::InFile,
    body: Body::Form,
    resource: Some("https://api.openai.com/v1"),
    shape: Shape::Jwt,
};

pub(super) static XAI: Service = Service {
    routes: &["POST api.x.ai/v1/responses", "POST api.x.ai/v1/chat/completions"],
    token_url: "https://auth.x.ai/oauth2/token",
    client: Client::Public("b1a00492-073a-47ea-816f-4c329264a828"),
    body: Body::Form,
    resource: None,
    shape: Shape::Jwt,
};

pub(super) static GOOGLE: Service = Service {
    routes: &[
        "POST cloudcode-pa.googleapis.com/v1internal:generateContent",
        "POST cloudcode-pa.googleapis.com/v1internal:streamGenerateContent",
        "POST cloudcode-pa.googleapis.com/v1internal:countTokens",
        "POST cloudcode-pa.googleapis.com/v1internal:loadCodeAssist",
        "POST cloudcode-pa.googleapis.com/v1internal:onboardUser",
        "POST cloudcode-pa.googleapis.com/v1internal:listExperiments",
        "POST cloudcode-pa.googleapis.com/v1internal:fetchAdminControls",
        "POST cloudcode-pa.googleapis.com/v1internal:retrieveUserQuota",
        "POST cloudcode-pa.googleapis.com/v1internal:recordCodeAssistMetrics",
        "GET cloudcode-pa.googleapis.com/v1internal:getCodeAssistGlobalUserSetting",
        "GET cloudcode-pa.googleapis.com/v1internal/operations",
        // The CLI checks its token here when it starts.
        "POST oauth2.googleapis.com/tokeninfo",
        "GET www.googleapis.com/oauth2/v2/userinfo",
    ],
    token_url: "https://oauth2.googleapis.com/token",
    client: Client::InGemini,
    body: Body::Form,
    resource: None,
    shape: Shape::Prefixed("ya29."),
};
