"use strict";
const getElement = (id) => document.getElementById(id);
const queryAll = (selector) => [...document.querySelectorAll(selector)];
const audio = getElement("audio");
const RATING_SCALES = ["valence", "arousal"];
const NON_EMOTION_LABELS = ["not_speech", "cannot_tell", "skipped", "names_someone"];
const REQUEST_TIMEOUT_MS = 10000;
const MIN_PLAYBACK_MS = 700; // before a clip can be answered: longer than any double click
const WAVEFORM_BAR_COUNT = 300;
const state = {
  clip: null, // the id of the current clip
  isWordless: false,
  undoTarget: null, // the answer that Undo refers to next
  isRequestPending: false,
  isPlayed: false, // for MIN_PLAYBACK_MS
  hasPlaybackFailed: false,
  playbackTimer: null,
  isPointerInput: false, // whether the last input came from a mouse or a finger, and not the keyboard
  peaks: [],
};

// Messages

function showStatus(text) {
  getElement("message").textContent = text;
  getElement("hint").textContent = getElement("alert-text").textContent = "";
  getElement("alert-box").hidden = true;
}

function showHint(text) {
  getElement("hint").textContent = text;
}

// The alert offers one of: a button for `onContinue`, that and a button for `onLiftFlag`, or the sign-in form.
function showAlert(text, onContinue, { buttonText = "Try again", onLiftFlag = null, needsToken = false } = {}) {
  getElement("alert-box").hidden = false;
  getElement("alert-text").textContent = text;
  Object.assign(getElement("continue"), { onclick: onContinue, textContent: buttonText, hidden: needsToken });
  Object.assign(getElement("lift-flag"), { onclick: onLiftFlag, hidden: !onLiftFlag });
  getElement("sign-in-form").hidden = !needsToken;
  getElement("token-error").textContent = "";
  getElement(needsToken ? "token" : "continue").focus({ preventScroll: true });
}

// Hides the clip until the alert is acknowledged, so that a correction cannot be applied to another clip.
function showBlockingAlert(text, options = {}) {
  state.clip = null;
  audio.pause();
  getElement("task").hidden = true;
  showAlert(text, loadNextClip, { buttonText: "Go on", ...options });
}

function formatAnswer(answer) {
  const label = { skipped: "skip", names_someone: "gives away a name" }[answer.label] ?? answer.label.replaceAll("_", " ");
  return [label, ...RATING_SCALES.filter((scale) => answer[scale]).map((scale) => `${scale} ${answer[scale]}`)].join(", ");
}

// Requests. Each is idempotent, since a response can be lost after the server has acted.

// Resolves to null on a network error or timeout. The server rejects the request if someone else has signed in.
function fetchAsAnnotator(path, options = {}) {
  const url = `${path}?as=${encodeURIComponent(getElement("name").textContent)}`;
  return fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }).catch(() => null);
}

function describeFailure(response) {
  return response && !response.ok ? `The server failed (error ${response.status})` : "The server did not reply";
}

// `subject` names what the request saves, for messages. It is empty if the request saves nothing.
async function postJson(path, body, subject, onSuccess) {
  const retry = () => postJson(path, body, subject, onSuccess);
  if (state.isRequestPending) return;
  state.isRequestPending = true;
  showStatus(subject ? "Saving…" : "Loading…");
  updateControls();
  const headers = { "Content-Type": "application/json" };
  const response = await fetchAsAnnotator(path, { method: "POST", headers, body: JSON.stringify(body) });
  const result = response?.ok && (await response.json().catch(() => null));
  state.isRequestPending = false;
  showStatus("");
  if (result) {
    state.undoTarget = result.latest;
    onSuccess(result);
  } else if (response?.status === 401) {
    const unsaved = subject ? `, and ${subject} was not saved` : "";
    const isFlag = path === "answer" && body.label === "names_someone";
    const flagNotice = isFlag ? ` Please tell the study that clip ${body.clip} gives away a name.` : "";
    const text = `Your access has ended${unsaved}.${flagNotice} With a new token from the study, you can go on from here.`;
    showAlert(text, retry, { needsToken: true });
  } else {
    showAlert(`${describeFailure(response)}, so ${subject ? `${subject} may not be saved` : "no clip could be loaded"}.`, retry);
  }
  updateControls();
}

function loadNextClip() {
  postJson("next", {}, "", (task) => showTask(task, ""));
}

function submitAnswer(label) {
  const [valence, arousal] = RATING_SCALES.map(getRating);
  const answer = { clip: state.clip, label, valence, arousal };
  const confirmation = { skipped: "Skipped. It will not come back.", names_someone: "Withdrawn from everyone." }[label];
  state.undoTarget = answer; // until a response arrives, Undo refers to this answer, whether it was stored or not
  postJson("answer", answer, `your answer (${formatAnswer(answer)})`, (result) => {
    if (result.saved) return showTask(result, confirmation ?? `Saved: ${formatAnswer(answer)}.`);
    const cause = result.stands
      ? `You had answered that clip already, perhaps in another tab, and that answer stands: ${formatAnswer(result.stands)}`
      : "That clip has been erased";
    showBlockingAlert(`Your answer (${formatAnswer(answer)}) was not saved. ${cause}.`);
  });
}

function undoAnswer() {
  const answer = state.undoTarget;
  if (!answer) return showHint("There is nothing to undo.");
  postJson("undo", answer, "your undo", (result) => {
    if (result.outcome === "reopened") {
      showTask({ ...result, earlier: answer }, `Undone: ${formatAnswer(answer)}.`);
    } else if (result.outcome === "flagged") {
      const text = "You said that the clip before gives away a name, and it stays withdrawn. Lift your flag only if it was a mistake. Undo again to go further back.";
      showBlockingAlert(text, { buttonText: "Keep my flag", onLiftFlag: () => liftFlag(result.stands) });
    } else if (result.outcome === "unavailable") {
      const effect = result.stands ? `your answer (${formatAnswer(result.stands)}) stands` : "it cannot be answered again";
      showBlockingAlert(`That clip is no longer given out, so ${effect}. Undo again to go further back.`);
    } else {
      showBlockingAlert("Nothing was undone: that clip has been erased, or you have answered it again, perhaps in another tab.");
    }
  });
}

function liftFlag({ clip, time }) {
  postJson("lift-flag", { clip, time }, "the change to your flag", (result) => {
    if (result.outcome === "reopened" && result.clip === clip) return showTask(result, "Your flag is lifted.");
    showBlockingAlert({
      reopened: "Your flag is lifted, but someone else's keeps that clip withdrawn.",
      unavailable: "That clip is no longer given out, so your flag stands.",
    }[result.outcome] ?? "That clip has been erased, or you have answered it again, perhaps in another tab.");
  });
}

async function signInAgain(event) {
  event.preventDefault();
  const response = await fetchAsAnnotator("./", { method: "POST", body: new URLSearchParams(new FormData(event.target)) });
  if (response?.ok || response?.status === 401) event.target.reset();
  if (response?.ok) return getElement("continue").click();
  getElement("token-error").textContent =
    response?.status === 401
      ? `That token is wrong, has expired, was revoked or is not ${getElement("name").textContent}'s.`
      : `${describeFailure(response)}. Try again.`;
}

// Downloads

// Lists the parts, and resolves to their names. A browser would fail a refused download without a word on the page.
async function refreshDownloads() {
  const response = await fetchAsAnnotator("download/");
  const names = response?.ok && (await response.json().catch(() => null));
  const refusal = { 401: "Your access has ended", 403: "Your token does not allow it" }[response?.status];
  getElement("download-error").textContent = names ? "" : `${refusal ?? describeFailure(response)}, so the clips cannot be downloaded.`;
  if (names) getElement("download-links").replaceChildren(...names.map(createDownloadLink));
  if (names?.length === 0) getElement("download-error").textContent = "There are no clips to download.";
  return names || [];
}

function createDownloadLink(name, index, names) {
  const textContent = `Download the clips${names.length > 1 ? ` (${index + 1} of ${names.length})` : ""}`;
  const link = Object.assign(document.createElement("a"), { href: `download/${name}`, download: name, textContent });
  link.onclick = async (event) => {
    event.preventDefault();
    if ((await refreshDownloads()).includes(name)) link.cloneNode().click(); // the clone lacks this handler
  };
  return link;
}

// The current clip

function showTask(task, statusText) {
  if (!getElement("count").textContent) getElement("guide").open = !task.done && !task.latest;
  state.clip = task.clip;
  state.isWordless = task.is_wordless;
  getElement("arousal-request").textContent = task.is_wordless ? " first" : ", if you like";
  getElement("arousal").classList.toggle("required", task.is_wordless);
  const isNewKind = task.is_wordless && !task.knows_wordless && getElement("wordless-guide").hidden;
  if (task.is_wordless || task.knows_wordless) getElement("wordless-guide").hidden = false;
  getElement("count").textContent = `${task.done} done, ${task.left} left`;
  Object.assign(getElement("progress"), { max: task.done + task.left || 1, value: task.done });
  const reminder = task.earlier && !statusText.startsWith("Undone") ? ` Before your undo: ${formatAnswer(task.earlier)}.` : "";
  showStatus(`${statusText} ${task.clip ? `Clip ${task.done + 1}.${task.is_wordless ? " It has no words." : ""}${reminder}` : "Nothing is left for you. Thank you."}`.trim());
  getElement("task").hidden = !task.clip;
  for (const scale of RATING_SCALES) setRating(scale, task.earlier?.[scale] ?? "");
  audio.pause();
  clearTimeout(state.playbackTimer);
  Object.assign(state, { isPlayed: false, hasPlaybackFailed: false, playbackTimer: null, peaks: [] });
  drawWaveform();
  if (!task.clip) return;
  if (isNewKind && !getElement("guide").open) {
    getElement("guide").open = true;
    getElement("wordless-guide").scrollIntoView();
  }
  const isGuideOpen = getElement("guide").open;
  getElement(isGuideOpen ? "start" : "play").focus({ preventScroll: true }); // or the space bar would repeat the last answer
  audio.src = `clips/${task.clip}.flac`;
  getElement("play").lastChild.textContent = " Play";
  if (getElement("autoplay").checked && !isGuideOpen) playClip();
  loadWaveform(task.clip).catch(() => state.clip === task.clip && audio.readyState < audio.HAVE_CURRENT_DATA && handlePlaybackError());
}

function playClip() {
  audio.play().catch(() => {}); // browsers block autoplay until the first input; a real failure reaches onerror
}

function handlePlaybackError() {
  if (!state.clip) return;
  state.hasPlaybackFailed = true;
  startPlaybackTimer();
  updateControls();
  if (state.isRequestPending || !getElement("alert-box").hidden) return;
  showAlert("This clip could not be played, so it cannot be labelled. Try again, or skip it.", loadNextClip);
}

function startPlaybackTimer() {
  state.playbackTimer ??= setTimeout(() => {
    state.isPlayed = true;
    showHint("");
    updateControls();
  }, MIN_PLAYBACK_MS);
}

// Returns why `label`, or without it a rating, cannot be given now. Returns "" if it can.
function getDisabledReason(label) {
  if (state.isRequestPending) return "Still waiting for the server.";
  if (!state.clip) return "There is no clip to answer.";
  if (state.hasPlaybackFailed && label !== "skipped" && label !== "names_someone") return "This clip has not played.";
  if (!state.isPlayed) return "Listen to it first.";
  const needsArousal = state.isWordless && label && !NON_EMOTION_LABELS.includes(label);
  return needsArousal && !getRating("arousal") ? "Rate the arousal first." : "";
}

function updateControls() {
  for (const button of queryAll("[data-label]")) button.setAttribute("aria-disabled", Boolean(getDisabledReason(button.dataset.label)));
  for (const scale of RATING_SCALES) getElement(scale).disabled = Boolean(getDisabledReason());
  getElement("undo").setAttribute("aria-disabled", state.isRequestPending);
}

function getRating(scale) {
  return Number(getElement(scale).querySelector(":checked").value) || null;
}

// Returns the radio button that is now checked.
function setRating(scale, value) {
  const radio = getElement(scale).querySelector(`[value="${value}"]`);
  radio.checked = true;
  return radio;
}

async function loadWaveform(clip) {
  const flac = await (await fetchAsAnnotator(`clips/${clip}.flac`)).arrayBuffer();
  const samples = (await new OfflineAudioContext(1, 1, 16000).decodeAudioData(flac)).getChannelData(0);
  if (clip !== state.clip) return;
  const barLength = Math.ceil(samples.length / WAVEFORM_BAR_COUNT);
  const getPeak = (_, bar) => samples.subarray(bar * barLength, (bar + 1) * barLength).reduce((a, b) => Math.max(a, b), 0);
  const peaks = Array.from({ length: WAVEFORM_BAR_COUNT }, getPeak);
  const maxPeak = Math.max(...peaks, 0.01);
  state.peaks = peaks.map((peak) => peak / maxPeak);
  drawWaveform();
}

function drawWaveform() {
  const canvas = getElement("waveform"), { width, height } = canvas, context = canvas.getContext("2d");
  context.clearRect(0, 0, width, height);
  context.fillStyle = getComputedStyle(canvas).color;
  state.peaks.forEach((peak, bar) => {
    context.globalAlpha = bar / WAVEFORM_BAR_COUNT < audio.currentTime / audio.duration ? 1 : 0.5;
    context.fillRect((bar * width) / WAVEFORM_BAR_COUNT, (height * (1 - 0.9 * peak)) / 2, 3, Math.max(2, 0.9 * height * peak));
  });
}

// Event handlers

// While a scale has the focus, digits are ratings and never labels. Returns whether `key` was handled.
function handleRatingKey(scale, key) {
  if (key === "Enter" || key === "Escape") getElement("play").focus();
  else if (!/^(\d|Backspace|Delete)$/.test(key)) return false;
  else if (!getDisabledReason() && !(key > 5)) setRating(scale, Number(key) || "").focus();
  updateControls();
  const hasFocus = getElement(scale).contains(document.activeElement);
  showHint(hasFocus ? getDisabledReason() || `Digits set the ${scale}; Enter leaves it.` : "");
  return true;
}

function handleKey(event) {
  state.isPointerInput = false;
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("#token, #guide audio")) return;
  const scale = event.target.closest(".scale");
  if (scale && handleRatingKey(scale.id, event.key)) return event.preventDefault();
  if (!getElement("shortcuts").checked) return;
  const isActivatedBySpace = event.target.matches("button, summary, [type=checkbox], [type=radio]:not(:checked)");
  const key = event.key === " " && !isActivatedBySpace ? "p" : event.key.toLowerCase();
  const control = queryAll("[data-key]").find((element) => element.dataset.key === key);
  if (control) event.preventDefault();
  control?.click();
}

function handleScaleClick(event) {
  const scale = event.currentTarget;
  // After a rating by mouse the scale gives up the focus, so that the next digit is a label.
  if (state.isPointerInput) getElement("play").focus({ preventScroll: true });
  // A shortcut takes the focus there even while the scale is disabled, or the next digit would be taken for a label.
  else if (event.target.matches("legend")) scale.querySelector(scale.disabled ? "legend" : ":checked").focus();
}

for (const button of queryAll("[data-label]")) {
  button.onclick = (event) => {
    if (event.detail > 1) return;
    const disabledReason = getDisabledReason(button.dataset.label);
    showHint(disabledReason);
    if (!disabledReason) submitAnswer(button.dataset.label);
  };
}
for (const scale of RATING_SCALES) Object.assign(getElement(scale), { onclick: handleScaleClick, onchange: updateControls });
for (const checkbox of queryAll("[data-storage-key]")) {
  checkbox.checked = localStorage.getItem(checkbox.dataset.storageKey) !== "false";
  checkbox.onchange = () => localStorage.setItem(checkbox.dataset.storageKey, checkbox.checked);
}
getElement("undo").onclick = (event) => {
  if (event.detail > 1) return;
  if (state.isRequestPending) showHint(getDisabledReason());
  else undoAnswer();
};
getElement("play").onclick = () => (state.hasPlaybackFailed ? loadNextClip() : audio.paused ? playClip() : audio.pause());
getElement("waveform").onclick = (event) => {
  if (audio.duration) audio.currentTime = (audio.duration * event.offsetX) / event.target.clientWidth;
  playClip();
};
getElement("start").onclick = () => {
  getElement("guide").open = false;
  scrollTo(0, 0);
  getElement("play").focus({ preventScroll: true });
  if (state.clip) playClip();
};
getElement("sign-in-form").onsubmit = signInAgain;
audio.onerror = handlePlaybackError;
audio.onplaying = startPlaybackTimer;
audio.ontimeupdate = drawWaveform;
audio.onplay = audio.onpause = () => (getElement("play").lastChild.textContent = audio.paused ? " Play" : " Pause");
document.onkeydown = handleKey;
document.onpointerdown = () => (state.isPointerInput = true);
document.addEventListener("play", (event) => queryAll("audio").forEach((other) => other === event.target || other.pause()), true);

postJson("next", {}, "", (task) => {
  showTask(task, "");
  if (getElement("download-links")) refreshDownloads();
});
