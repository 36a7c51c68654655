// web_output.py prepends `SHORTCUTS` and inlines this script in page.html.
const STALL_TIMEOUT_MS = 2000, RECONNECT_TIMEOUT_MS = 10000, RETRY_DELAY_MS = 1000;
const FPS_WINDOW_MS = 2000, EDIT_TIMEOUT_MS = 1000;
const getElement = id => document.getElementById(id);
const canvas = document.querySelector("canvas"), controls = document.querySelector("fieldset");
const isBare = new URLSearchParams(location.search).has("bare");
const editTimes = {}, syncedValues = {};
let socket, state = null, connectionMessage = "Connecting…", hasEnded = false;
let requestTime = null, drawTimes = [], isPointerInput = false;

function openSocket() {
  const connection = socket = new WebSocket(`${location.origin.replace("http", "ws")}/view${location.search}`);
  const requestFrame = () => {
    if (connection !== socket || connection.readyState !== WebSocket.OPEN) return;
    requestTime = performance.now();
    connection.send("next");
  };
  requestTime = performance.now();
  connection.onopen = requestFrame;
  connection.onclose = reconnectSocket;
  connection.onmessage = async ({ data }) => {
    if (typeof data === "string") {
      const message = JSON.parse(data);
      if (message.ended) return handleRunEnd();
      state = message;
      if (state.has_image) return;
    } else {
      await drawFrame(data);
    }
    if (connection !== socket) return;
    requestTime = null;
    connectionMessage = "";
    renderState();
    requestAnimationFrame(requestFrame);
  };
}

function closeSocket() {
  if (socket) {
    socket.onclose = socket.onmessage = null;
    socket.close();
  }
  socket = requestTime = null;
}

function handleRunEnd() {
  // An OBS browser source keeps polling for the next run.
  if (isBare) return reconnectSocket();
  closeSocket();
  hasEnded = true;
  connectionMessage = "The run has ended.";
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  renderState();
}

async function reconnectSocket() {
  closeSocket();
  connectionMessage = "Connection lost; reconnecting…";
  renderState();
  await new Promise(resolve => setTimeout(resolve, RETRY_DELAY_MS));
  // Unlike a WebSocket error, the HTTP status shows whether another run now uses the port.
  const options = { method: "HEAD", signal: AbortSignal.timeout(STALL_TIMEOUT_MS) };
  const response = await fetch(location.href, options).catch(() => null);
  if (response?.status === 403 && !isBare) handleRunEnd();
  else if (response?.ok) openSocket();
  else reconnectSocket();
}

function checkConnection() {
  if (hasEnded) return;
  const elapsedMs = requestTime === null ? 0 : performance.now() - requestTime;
  if (elapsedMs > RECONNECT_TIMEOUT_MS) return reconnectSocket();
  if (elapsedMs > STALL_TIMEOUT_MS) connectionMessage ||= "No response from salstream; waiting…";
  renderState();
}

async function drawFrame(jpeg) {
  const bitmap = await createImageBitmap(jpeg);
  if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
    Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
  }
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  bitmap.close();
  drawTimes.push(performance.now());
}

// Assigning unchanged text would clear the user's selection.
function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

function renderState() {
  const now = performance.now();
  drawTimes = drawTimes.filter(time => now - time < FPS_WINDOW_MS);
  if (isBare) return;
  controls.disabled = Boolean(connectionMessage);
  document.body.classList.toggle("stale", Boolean(connectionMessage));
  setText("notice", connectionMessage || state.notice);
  if (!state) return;
  const fps = Math.round(1000 * drawTimes.length / FPS_WINDOW_MS);
  setText("statistics", connectionMessage ? "" : `${fps} fps · server: ${state.latency} ms, ${state.dropped} dropped`);
  setText("source", getElement("source").title = state.source);
  setText("error", state.error);
  getElement("failure").hidden = !state.error || Boolean(connectionMessage);
  setText("warning", state.warning);
  getElement("confirmation").hidden = !state.warning || Boolean(connectionMessage);
  getElement("reveal").disabled = !state.confirmable;
  for (const name of ["style", "method"]) updateOptions(name);
  canvas.classList.toggle("mirrored", state.mirrored);
  for (const name of ["style", "method", "blur"]) syncControl(name, now);
  for (const name of ["motion", "temporal", "pause"]) getElement(name).setAttribute("aria-pressed", state[name]);
  getElement("blur").disabled = !state.style.split(",").includes("blur");
  getElement("snapshot").disabled = !canvas.hasAttribute("width");
}

// The choices depend on the run, and the page may reconnect to a later one.
function updateOptions(name) {
  const select = getElement(name), choices = state.choices[name];
  if (JSON.stringify([...select.options].map(option => option.value)) === JSON.stringify(choices)) return;
  select.replaceChildren(...choices.map(value => new Option(value)));
  select.value = state[name];
}

// Sets a control when the server's value changes, and once after an edit in case it was rejected.
// Setting it on every update would reset the highlighted option of an open menu.
function syncControl(name, now) {
  const hasEditExpired = now - editTimes[name] > EDIT_TIMEOUT_MS;
  if (hasEditExpired) delete editTimes[name];
  if (name in editTimes || !(hasEditExpired || syncedValues[name] !== state[name])) return;
  getElement(name).value = syncedValues[name] = state[name];
}

function dispatchAction(action) {
  if (action === "snapshot") {
    const download = `salstream-${new Date().toISOString().replace(/[-:Z]/g, "").replace(/[T.]/g, "-")}.png`;
    if (getElement("snapshot").disabled) return;
    Object.assign(document.createElement("a"), { href: `snapshot.png${location.search}`, download }).click();
  } else if (action === "help") {
    getElement("keys").open ? getElement("keys").close() : getElement("keys").showModal();
  } else if (action === "quit") {
    getElement("confirm").showModal();
  } else if (socket?.readyState === WebSocket.OPEN) {
    socket.send(action === "end" ? "quit" : action);
  }
}

// Removes the focus from a clicked control, which would otherwise consume later key events.
function releaseFocus(control) {
  if (isPointerInput) control.blur();
}

function handleKeyDown(event) {
  isPointerInput = false;
  if (connectionMessage || isBare || event.ctrlKey || event.metaKey || event.altKey) return;
  const isInMenu = Boolean(event.target.closest("select")), isCharacter = event.key.length === 1;
  // Space operates the focused control, and Escape closes a menu.
  if (event.key === " " && (isInMenu || event.target.matches("button"))) return;
  if (event.key === "Escape" && isInMenu) return;
  if (isInMenu && isCharacter) event.preventDefault(); // disables type-ahead
  const action = SHORTCUTS[event.key === "Escape" ? "\x1b" : event.key.toLowerCase()];
  if ((isCharacter || action) && !["style", "method", "reveal"].includes(action)) dispatchAction("cancel");
  if (!action || (event.key === "Escape" && state.warning)) return;
  const dialog = document.querySelector("dialog[open]");
  if (dialog && !(dialog.id === "keys" && action === "help")) return;
  event.preventDefault();
  if (!event.repeat) dispatchAction(action);
}

for (const name of ["style", "method", "blur"]) {
  getElement(name).oninput = ({ target }) => {
    editTimes[name] = performance.now();
    dispatchAction(`${name} ${target.value}`);
  };
  getElement(name).onchange = ({ target }) => releaseFocus(target);
}
for (const button of document.querySelectorAll("button[id]")) {
  button.onclick = () => {
    releaseFocus(button);
    dispatchAction(button.id);
  };
}
document.onpointerdown = () => { isPointerInput = true; };
document.onkeydown = handleKeyDown;
document.body.classList.toggle("bare", isBare);
getElement("bare").href = `${location.search}&bare`;
setInterval(checkConnection, 250);
openSocket();
renderState();
