//! Every name that a collector sees. The GenAI conventions are still changing, so they are kept together.

pub const SCOPE: &str = "maestro";

pub mod operation {
    pub const INVOKE_AGENT: &str = "invoke_agent";
    pub const EXECUTE_TOOL: &str = "execute_tool";
    pub const RECEIVE: &str = "receive";
    pub const ALERT: &str = "alert";
    pub const WAKE: &str = "wake";
    pub const ADMISSION: &str = "admission";
    pub const DELIVER: &str = "deliver";
    pub const RESTART: &str = "restart";
}

pub mod attribute {
    pub const SERVICE_NAME: &str = "service.name";
    pub const SERVICE_VERSION: &str = "service.version";
    pub const SERVICE_INSTANCE: &str = "service.instance.id";
    pub const ERROR_TYPE: &str = "error.type";

    pub const OPERATION: &str = "gen_ai.operation.name";
    pub const PROVIDER: &str = "gen_ai.provider.name";
    pub const AGENT: &str = "gen_ai.agent.name";
    pub const SESSION: &str = "gen_ai.conversation.id";
    pub const MODEL: &str = "gen_ai.request.model";
    pub const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
    pub const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
    pub const CACHE_READ_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
    pub const CACHE_WRITE_TOKENS: &str = "gen_ai.usage.cache_write.input_tokens";
    pub const TOKEN_TYPE: &str = "gen_ai.token.type";
    pub const INPUT_MESSAGES: &str = "gen_ai.input.messages";
    pub const OUTPUT_MESSAGES: &str = "gen_ai.output.messages";
    pub const TOOL: &str = "gen_ai.tool.name";
    pub const TOOL_CALL: &str = "gen_ai.tool.call.id";
    pub const TOOL_ARGUMENTS: &str = "gen_ai.tool.call.arguments";

    pub const CHANNEL: &str = "maestro.channel";
    pub const CONVERSATION: &str = "maestro.conversation";
    pub const SENDER: &str = "maestro.sender";
    pub const JOB: &str = "maestro.job.id";
    pub const ATTEMPT: &str = "maestro.attempt";
    pub const DECISION: &str = "maestro.governor.decision";
    pub const REASON: &str = "maestro.reason";
    pub const COST: &str = "maestro.cost_usd";
    pub const ACTOR: &str = "maestro.actor";
}

pub mod value {
    pub const SERVICE: &str = "maestro";
    pub const PROVIDER: &str = "anthropic";
    pub const INPUT: &str = "input";
    pub const OUTPUT: &str = "output";
    pub const SEND_FAILED: &str = "send_failed";
}

pub mod metric {
    pub const TURN_DURATION: &str = "gen_ai.client.operation.duration";
    pub const TOKEN_USAGE: &str = "gen_ai.client.token.usage";
    pub const TOOL_DURATION: &str = "gen_ai.execute_tool.duration";
    pub const COST: &str = "maestro.cost";
    pub const MESSAGES: &str = "maestro.messages.received";
    pub const DECISIONS: &str = "maestro.governor.decisions";
    pub const ADMISSION_WAIT: &str = "maestro.governor.wait";
    pub const DELIVERIES: &str = "maestro.deliveries";
    pub const RESTARTS: &str = "maestro.restarts";
    pub const ALERTS: &str = "maestro.alerts";
}
