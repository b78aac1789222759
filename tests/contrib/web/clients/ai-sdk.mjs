// Drives the server at the URL in the arguments with the AI SDK's own chat, which `useChat` wraps.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as ai from "ai";

const url = process.argv[2];
let chats = 0;

class Chat extends ai.AbstractChat {}

function open({ user = "boss", id = `chat-${++chats}`, messages = [], api = "/api/ai-sdk", ...options } = {}) {
  const state = {
    status: "ready",
    messages,
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
    snapshot: (value) => structuredClone(value),
  };
  const sent = { count: 0 };
  const counting = (...given) => (sent.count++, fetch(...given));
  const transport = new ai.DefaultChatTransport({
    api: url + api,
    headers: { user },
    fetch: counting,
    resumeStreamIsReplay: true,
  });
  const sendAutomaticallyWhen = (chat) =>
    ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) || ai.lastAssistantMessageIsCompleteWithToolCalls(chat);
  return Object.assign(new Chat({ id, state, transport, sendAutomaticallyWhen, ...options }), { sent });
}

async function until(condition) {
  for (let tries = 0; !condition(); tries++) {
    assert.ok(tries < 1500, "The chat never settled.");
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
}
const settled = (chat, requests) => until(() => chat.sent.count >= requests && ["ready", "error"].includes(chat.status));
const parts = (chat, type) => chat.lastMessage.parts.filter((part) => part.type === type);
const text = (chat) => parts(chat, "text").map((part) => part.text).join("|");
const post = (path, user, body = {}) =>
  fetch(url + path, { method: "POST", headers: { user, "content-type": "application/json" }, body: JSON.stringify(body) });

test("text, reasoning, a tool, a hosted tool and sources", async () => {
  const chat = open();
  await chat.sendMessage({ text: "look" });
  assert.equal(chat.error, undefined);
  assert.equal(parts(chat, "reasoning")[0].text, "Let me see.");
  const [tool] = parts(chat, "tool-look");
  assert.deepEqual([tool.state, tool.input, tool.output], ["output-available", { order: "A 1" }, { status: "sent" }]);
  await chat.sendMessage({ text: "cite" });
  assert.equal(parts(chat, "tool-web_search")[0].output, "1 page");
  assert.deepEqual(parts(chat, "source-url").map((part) => part.url), ["https://example.com/terms"]);
  assert.equal(parts(chat, "source-document").length, 1);
  assert.equal(chat.sent.count, 2);
  const stored = await (await fetch(`${url}/api/ai-sdk/${chat.id}/messages`, { headers: { user: "boss" } })).json();
  assert.equal((await ai.validateUIMessages({ messages: stored })).length, 4);
  await ai.validateUIMessages({ messages: chat.messages });
});

test("an attachment", async () => {
  const chat = open();
  const file = { type: "file", mediaType: "application/pdf", filename: "claim.pdf", url: "data:application/pdf;base64,JVBERg==" };
  await chat.sendMessage({ text: "read", files: [file] });
  assert.equal(text(chat), "claim.pdf application/pdf JVBERg==");
});

test("text that is taken back, and a failure", async () => {
  const chat = open();
  await chat.sendMessage({ text: "reword" });
  assert.equal(text(chat), "The second draft.");
  await chat.sendMessage({ text: "fail" });
  assert.match(chat.error.message, /out of order/);
});

for (const approved of [true, false]) {
  test(`an approval that is ${approved}`, async () => {
    const chat = open();
    await chat.sendMessage({ text: "refund" });
    await chat.addToolApprovalResponse({ id: parts(chat, "tool-refund")[0].approval.id, approved, reason: "Why." });
    await settled(chat, 2);
    assert.equal(parts(chat, "tool-refund")[0].state, approved ? "output-available" : "output-denied");
    assert.match(text(chat), approved ? /^Done: paid 100 to boss$/ : /Why\./);
    assert.deepEqual([chat.messages.length, chat.sent.count], [2, 2]);
  });
}

test("approvals that come one after the other", async () => {
  const chat = open();
  await chat.sendMessage({ text: "twice" });
  for (const index of [0, 1]) {
    await chat.addToolApprovalResponse({ id: parts(chat, "tool-refund")[index].approval.id, approved: true });
    await settled(chat, index + 2);
  }
  assert.deepEqual(parts(chat, "tool-refund").map((part) => part.output), ["paid 1 to boss", "paid 2 to boss"]);
});

test("an approval with changed arguments", async () => {
  const chat = open();
  await chat.sendMessage({ text: "refund" });
  const answers = { [chat.lastMessage.metadata.questions[0].id]: { approved: true, editedArgs: { cents: 40 } } };
  await chat.sendMessage(undefined, { body: { answers } });
  assert.deepEqual(parts(chat, "tool-refund").map((part) => part.input), [{ cents: 40 }]);
  assert.match(text(chat), /paid 40/);
});

test("the browser runs a tool once it is approved, with the arguments that passed the gates", async () => {
  const ran = [];
  const chat = open({
    onToolCall({ toolCall }) {
      ran.push(toolCall.input);
      chat.addToolOutput({ tool: toolCall.toolName, toolCallId: toolCall.toolCallId, output: { x: 1.5 } });
    },
  });
  await chat.sendMessage({ text: "locate" });
  assert.deepEqual(ran, []);
  await chat.addToolApprovalResponse({ id: parts(chat, "tool-locate")[0].approval.id, approved: true });
  await settled(chat, 3);
  assert.deepEqual(ran, [{ accuracy: "city" }]);
  assert.match(text(chat), /1\.5/);
  assert.equal(parts(chat, "tool-locate").length, 1);
});

test("a result that does not fit is an error, and no loop", async () => {
  const chat = open({
    onToolCall: ({ toolCall }) => void chat.addToolOutput({ tool: "clock", toolCallId: toolCall.toolCallId, output: "late" }),
  });
  await chat.sendMessage({ text: "clock" });
  await settled(chat, 2);
  assert.match(chat.error.message, /integer/);
  await chat.sendMessage({ text: "hello" });
  assert.deepEqual([chat.error, text(chat), chat.sent.count], [undefined, "Hello, boss.", 3]);
});

test("a customer waits for staff, and then hears of it", async () => {
  for (const rejoin of [(chat) => chat.resumeStream(), (chat) => chat.sendMessage()]) {
    const chat = open({ user: "ann" });
    await chat.sendMessage({ text: "refund" });
    const { run_id, questions } = chat.lastMessage.metadata;
    assert.deepEqual([parts(chat, "tool-refund")[0].approval, questions[0].for_staff], [undefined, true]);
    await post(`/api/runs/${run_id}/approve`, "boss");
    await rejoin(chat);
    assert.deepEqual([text(chat), chat.messages.length], ["Done: paid 100 to ann", 2]);
    assert.deepEqual(parts(chat, "tool-refund").map((part) => part.state), ["output-available"]);
  }
});

test("a browser's result beside a wait for staff is sent once", async () => {
  const chat = open({
    user: "ann",
    onToolCall: ({ toolCall }) => void chat.addToolOutput({ tool: "clock", toolCallId: toolCall.toolCallId, output: 9 }),
  });
  await chat.sendMessage({ text: "both" });
  await settled(chat, 2);
  await post(`/api/runs/${chat.lastMessage.metadata.run_id}/approve`, "boss");
  await chat.sendMessage();
  assert.deepEqual([chat.error, text(chat), chat.sent.count], [undefined, "Done: paid 100 to ann", 3]);
  assert.deepEqual(parts(chat, "tool-refund").map((part) => part.state), ["output-available"]);
});

test("a sub-agent's approval, a handoff, and a question for input", async () => {
  const chat = open();
  await chat.sendMessage({ text: "delegate" });
  await chat.addToolApprovalResponse({ id: parts(chat, "tool-refund")[0].approval.id, approved: true });
  await settled(chat, 2);
  assert.equal(text(chat), "Done: Done: paid 100 to boss");
  await chat.sendMessage({ text: "size" });
  assert.deepEqual(chat.lastMessage.metadata.questions[0].choices, ["S", "L"]);
  await chat.sendMessage({ text: "L" });
  assert.equal(text(chat), "Done: L");
  await chat.sendMessage({ text: "transfer" });
  assert.equal(text(chat), "Billing here.");
  await chat.resumeStream();
  assert.equal(text(chat), "Billing here.");
});

test("the encoder in a route of one's own", async () => {
  const chat = open({ api: "/own/ai-sdk" });
  await chat.sendMessage({ text: "look" });
  assert.match(text(chat), /sent/);
});
