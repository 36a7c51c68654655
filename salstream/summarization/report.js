// Unless stated otherwise, times are the summary's: seconds from the video's first frame.
// A player's currentTime is the summary time plus an offset.
const getElement = id => document.getElementById(id);
const source = getElement("source"), highlightVideo = getElement("highlight-video");
const keyframeImage = getElement("keyframe-image"), chart = getElement("chart");
const listItems = id => [...document.querySelectorAll(`#${id} button`)].map(button => (
  { button, start: Number(button.dataset.time), end: Number(button.dataset.end) }
));
const [keyframes, segments, events, shots] = ["keyframes", "highlights", "events", "shots"].map(listItems);
const duration = report.end - report.start;
const SEEK_MARGIN_SECONDS = 0.002; // seek inside a frame, so that rounding never selects its neighbor

let isSourcePlayable = true, playheadTime = report.start, hoverTime = null;
let playback = null; // the interval being played: its player, and its start and end in player time

let highlightSeconds = 0;
for (const segment of segments) {
  segment.offset = highlightSeconds - segment.start;
  highlightSeconds += segment.end - segment.start;
}

const clampTime = time => Math.min(Math.max(time, report.start), report.end - 2 * SEEK_MARGIN_SECONDS);
const findIndexAt = (intervals, time) => intervals.findIndex(
  ({ start, end }) => start <= time + SEEK_MARGIN_SECONDS / 2 && time + SEEK_MARGIN_SECONDS / 2 < end
);

function formatTimestamp(seconds) {
  const tenths = Math.round(seconds * 10), minutes = Math.floor(tenths / 600);
  const secondsText = (tenths % 600 / 10).toFixed(1).padStart(4, "0");
  return minutes < 60 ? `${minutes}:${secondsText}` : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${secondsText}`;
}

function describeTime(time) {
  const score = report.scores[Math.floor(report.scores.length * (time - report.start) / duration)];
  const eventIndex = findIndexAt(events, time), shotIndex = Math.max(findIndexAt(shots, time), 0);
  return `${formatTimestamp(time)} · score ${score.toFixed(2)} · shot ${shotIndex}${eventIndex < 0 ? "" : ` · event ${eventIndex + 1}`}`;
}

function updatePlayhead(time) {
  playheadTime = clampTime(time);
  getElement("playhead").setAttribute("d", `M${100 * (playheadTime - report.start) / duration} -16V108`);
  getElement("readout").textContent = describeTime(hoverTime ?? playheadTime);
  chart.setAttribute("aria-valuenow", playheadTime.toFixed(3));
  chart.setAttribute("aria-valuetext", describeTime(playheadTime));
}

function showLayer(visibleLayer) {
  for (const layer of getElement("stage").children) {
    layer.hidden = layer !== visibleLayer;
    if (layer.hidden) layer.pause?.();
  }
}

function showKeyframe(keyframe) {
  showLayer(keyframe ? keyframeImage : null);
  if (!keyframe) return;
  const figure = keyframe.button.parentElement;
  // If the page was copied without its directory, only the embedded thumbnail is available.
  keyframeImage.onerror = () => { keyframeImage.onerror = null; keyframeImage.src = figure.querySelector("img").src; };
  keyframeImage.src = figure.querySelector("a").href;
}

function seekToTime(time, keyframe) {
  playback = null;
  updatePlayhead(time);
  if (isSourcePlayable) {
    source.currentTime = playheadTime + report.offset + SEEK_MARGIN_SECONDS;
  } else {
    const getDistance = ({ start }) => Math.abs(start - playheadTime);
    showKeyframe(keyframe ?? keyframes.toSorted((a, b) => getDistance(a) - getDistance(b))[0]);
  }
}

function playInterval(interval) {
  seekToTime(interval.start, keyframes[interval.button.dataset.keyframe]);
  const [player, offset] = isSourcePlayable ? [source, report.offset] : [highlightVideo, interval.offset];
  if (offset === undefined) return;
  showLayer(player);
  player.currentTime = interval.start + offset + SEEK_MARGIN_SECONDS;
  playback = { player, start: interval.start + offset, end: interval.end + offset };
  player.play().catch(() => {}); // interrupted by another click, or handled by the error listener
}

function syncWithPlayer(player) {
  if (player.hidden) return;
  if (playback?.player === player && player.currentTime >= playback.end - Math.min(report.frameSeconds, 0.04)) {
    player.pause();
    player.currentTime = playback.end - SEEK_MARGIN_SECONDS;
    playback = null;
  }
  const offset = player === source
    ? report.offset
    : segments.findLast(segment => segment.start + segment.offset <= player.currentTime + SEEK_MARGIN_SECONDS).offset;
  updatePlayhead(player.currentTime - offset - SEEK_MARGIN_SECONDS);
}

for (const player of [source, highlightVideo].filter(Boolean)) {
  const syncEveryFrame = () => { syncWithPlayer(player); if (!player.paused) requestAnimationFrame(syncEveryFrame); };
  player.addEventListener("play", syncEveryFrame);
  player.addEventListener("timeupdate", () => syncWithPlayer(player));
  player.addEventListener("seeking", () => {
    if (playback?.player === player && !(playback.start <= player.currentTime && player.currentTime < playback.end)) playback = null;
  });
}
highlightVideo?.addEventListener("error", () => seekToTime(playheadTime));

function checkSource() {
  // If only the audio stream can be decoded, there is no error, but videoWidth is 0.
  isSourcePlayable = !source.error && source.videoWidth > 0;
  getElement("unplayable").hidden = isSourcePlayable;
  getElement("missing").hidden = !source.error;
  getElement("no-video-stream").hidden = Boolean(source.error);
  if (isSourcePlayable) showLayer(source);
  seekToTime(playheadTime);
}
source.addEventListener("error", checkSource);
source.addEventListener("loadedmetadata", checkSource);
if (source.error || source.readyState) checkSource();
getElement("expected").textContent = new URLSearchParams(`path=${new URL(source.src).pathname.replace(/[+&]/g, encodeURIComponent)}`).get("path");
// The embedded timeline has only the video's file name, and an editor needs its absolute URL.
// The text is edited unparsed, because JSON.stringify would turn OTIO's floats into integers.
if (getElement("timeline") && source.src.startsWith("file:")) {
  const [mediaType, base64] = getElement("timeline").href.split(",");
  const timeline = atob(base64).replace(/("target_url": )".*"/g, (_, key) => key + JSON.stringify(source.src));
  getElement("timeline").href = `${mediaType},${btoa(timeline)}`;
}
document.querySelector("#unplayable input").addEventListener("change", ({ target }) => {
  if (target.files.length) source.src = URL.createObjectURL(target.files[0]);
});

for (const item of [...keyframes, ...segments, ...events, ...shots]) {
  item.button.addEventListener("click", () => {
    document.querySelector("[aria-current]")?.removeAttribute("aria-current");
    item.button.setAttribute("aria-current", "true");
    if (keyframes.includes(item)) {
      source.pause();
      seekToTime(item.start, item);
    } else {
      playInterval(item);
    }
  });
}

function getPointerTime({ clientX }) {
  const box = chart.getBoundingClientRect();
  return clampTime(report.start + duration * (clientX - box.left) / box.width);
}
chart.addEventListener("click", event => seekToTime(getPointerTime(event)));
chart.addEventListener("pointermove", event => {
  hoverTime = getPointerTime(event);
  if (event.buttons) seekToTime(hoverTime); else updatePlayhead(playheadTime);
});
chart.addEventListener("pointerleave", () => { hoverTime = null; updatePlayhead(playheadTime); });
chart.addEventListener("keydown", event => {
  const stepSeconds = event.shiftKey ? report.frameSeconds : 1;
  const time = {
    ArrowLeft: playheadTime - stepSeconds,
    ArrowRight: playheadTime + stepSeconds,
    PageUp: shots.findLast(shot => shot.start < playheadTime - 2 * SEEK_MARGIN_SECONDS)?.start ?? report.start,
    PageDown: shots.find(shot => shot.start > playheadTime + 2 * SEEK_MARGIN_SECONDS)?.start ?? playheadTime,
    Home: report.start,
    End: report.end,
  }[event.key];
  if (event.altKey || event.ctrlKey || event.metaKey || (time === undefined && event.key !== " ")) return;
  event.preventDefault();
  hoverTime = null;
  if (time !== undefined) seekToTime(time);
  else if (isSourcePlayable) source.paused ? source.play() : source.pause();
});
updatePlayhead(playheadTime);
