// Drives the server at the URL in the arguments with AG-UI's own client, which also checks each stream's grammar.
import assert from "node:assert/strict";
import { test } from "node:test";
import { HttpAgent } from "@ag-ui/client";

const url = process.argv[2];

function open({ user = "boss", api = "/api/ag-ui", ...options } = {}) {
  return new HttpAgent({ url: url + api, headers: { user }, ...options });
}

async function run(agent, content, parameters = {}) {
  if (content) agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
  const events = [];
  await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  return events;
}

const text = (agent) => agent.messages.at(-1).content;
const calls = (agent) => agent.messages.flatMap((message) => message.toolCalls ?? []);
const custom = (events, name) => events.find((event) => event.name === `seamline.${name}`).value;
const resume = (agent, payload) => ({
  resume: agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "resolved", payload })),
});
const giveResult = (agent, toolCallId, result) =>
  agent.addMessage({ id: crypto.randomUUID(), role: "tool", toolCallId, content: JSON.stringify(result) });

test("text, reasoning, a tool with streamed arguments, and citations", async () => {
  const agent = open();
  let events = await run(agent, "look");
  assert.deepEqual(agent.messages.map((message) => message.role), ["user", "reasoning", "assistant", "tool", "assistant"]);
  assert.deepEqual(JSON.parse(calls(agent)[0].function.arguments), { order: "A 1" });
  assert.ok(events.filter((event) => event.type === "TOOL_CALL_ARGS").length > 1);
  assert.match(text(agent), /sent/);
  events = await run(agent, "cite", { tools: [{ name: "wipe", description: "Wipe.", parameters: {} }] });
  assert.equal(custom(events, "citations").citations[0].url, "https://example.com/terms");
  assert.deepEqual(custom(events, "ignored"), ["tools.wipe"]);

  const elsewhere = open({ threadId: agent.threadId });
  await run(elsewhere);
  assert.deepEqual([elsewhere.messages.length, text(elsewhere)], [7, "It is covered."]);
});

test("a tool and a context that the client declares", async () => {
  const agent = open();
  const parameters = { type: "object", properties: { colour: { type: "string" } }, required: ["colour"] };
  const declared = { tools: [{ name: "paint", description: "Paint.", parameters }] };
  await run(agent, "paint", declared);
  const [call] = calls(agent);
  assert.deepEqual([call.function.name, JSON.parse(call.function.arguments)], ["paint", { colour: "red" }]);
  giveResult(agent, call.id, "painted");
  await run(agent, undefined, declared);
  assert.equal(text(agent), "Done: painted");
  await run(agent, "hello", { context: [{ description: "The page", value: "Checkout" }] });
  assert.equal(text(agent), "You are at the checkout.");
});

test("an attachment", async () => {
  const agent = open();
  const source = { type: "data", value: "JVBERg==", mimeType: "application/pdf" };
  await run(agent, [{ type: "text", text: "read" }, { type: "document", source, metadata: { filename: "claim.pdf" } }]);
  assert.equal(text(agent), "claim.pdf application/pdf JVBERg==");
});

test("text that is taken back, and a failure", async () => {
  const agent = open();
  await run(agent, "reword");
  assert.deepEqual(agent.messages.map((message) => message.content), ["reword", "The second draft."]);
  assert.match((await run(agent, "fail")).at(-1).message, /out of order/);
  await run(agent, "hello");
  assert.equal(text(agent), "Hello, boss.");
});

for (const [payload, said] of [
  [{ approved: true }, /paid 100/],
  [{ approved: true, editedArgs: { cents: 40 } }, /paid 40/],
  [{ approved: false, reason: "Why." }, /Why\./],
]) {
  test(`the answer ${JSON.stringify(payload)}`, async () => {
    const agent = open();
    await run(agent, "refund");
    const [{ reason, toolCallId }] = agent.pendingInterrupts;
    assert.deepEqual([reason, toolCallId], ["tool_call", calls(agent)[0].id]);
    await run(agent, null, resume(agent, payload));
    assert.deepEqual(agent.messages.map((message) => message.role), ["user", "assistant", "tool", "assistant"]);
    assert.match(text(agent), said);
  });
}

test("the browser runs a tool once it is approved, with the arguments that passed the gates", async () => {
  const agent = open();
  await run(agent, "locate");
  const [id] = (await run(agent, null, resume(agent, true))).at(-1).outcome.pendingToolCallIds;
  assert.deepEqual(JSON.parse(calls(agent).find((call) => call.id === id).function.arguments), { accuracy: "city" });
  giveResult(agent, id, { x: "far" });
  assert.equal((await run(agent)).at(-1).type, "RUN_ERROR");
  giveResult(agent, id, { x: 1.5 });
  await run(agent);
  assert.match(text(agent), /1\.5/);
  assert.equal(agent.messages.filter((message) => message.role === "tool").length, 1);
});

test("a customer waits for staff, and then hears of it", async () => {
  const agent = open({ user: "ann" });
  const [started] = await run(agent, "refund");
  await run(agent, null, resume(agent));
  assert.equal(agent.pendingInterrupts[0].reason, "waiting_for_staff");
  await fetch(`${url}/api/runs/${started.metadata.run_id}/approve`, { method: "POST", headers: { user: "boss" } });
  await run(agent, null, resume(agent));
  assert.deepEqual([text(agent), agent.pendingInterrupts], ["Done: paid 100 to ann", []]);
});

test("a customer withdraws, and writes something else", async () => {
  const agent = open({ user: "ann" });
  await run(agent, "refund");
  await run(agent, "hello", { resume: [{ interruptId: agent.pendingInterrupts[0].id, status: "cancelled" }] });
  assert.equal(text(agent), "Hello, ann.");
});

test("a sub-agent's approval, a question for input, and a handoff", async () => {
  const agent = open();
  await run(agent, "delegate");
  await run(agent, null, resume(agent, true));
  assert.equal(text(agent), "Done: Done: paid 100 to boss");
  await run(agent, "size");
  assert.deepEqual(agent.pendingInterrupts[0].responseSchema.enum, ["S", "L"]);
  await run(agent, null, resume(agent, "L"));
  assert.equal(text(agent), "Done: L");
  await run(agent, "transfer");
  assert.equal(text(agent), "Billing here.");
  await run(agent);
  assert.equal(text(agent), "Billing here.");
});

test("the encoder in a route of one's own", async () => {
  const agent = open({ api: "/own/ag-ui" });
  await run(agent, "look");
  assert.match(text(agent), /sent/);
});
