"""Trains with a CTC loss on utterances and transcripts of varying length, kept in runs/speech."""

import numpy as np
import tensorflow as tf

import replaydb.tensorflow

LETTERS = 5  # the first is CTC's blank

fields = {"audio": replaydb.Field((None, LETTERS), "float32"), "text": replaydb.Field((None,), "int32")}
with replaydb.open("runs/speech", capacity=100_000, fields=fields, seed=0) as store:
    rng = np.random.default_rng(0)
    for _ in range(100):
        text = rng.permutation(np.arange(1, LETTERS))[: rng.integers(1, LETTERS)]
        sounds = np.eye(LETTERS)[np.repeat(text, 3)]  # each letter lasts three frames
        store.add(audio=sounds + rng.normal(0, 0.1, sounds.shape), text=text)

    weights = tf.Variable(tf.zeros((LETTERS, LETTERS)))
    losses = []
    for steps, info in replaydb.tensorflow.dataset(store, 16).take(10).prefetch(2):
        text_lengths, audio_lengths = (tf.cast(info["lengths"][name], tf.int32) for name in ("text", "audio"))
        labels = tf.RaggedTensor.from_tensor(steps["text"], text_lengths).to_sparse()
        with tf.GradientTape() as tape:
            logits = steps["audio"] @ weights
            loss = tf.reduce_mean(tf.nn.ctc_loss(labels, logits, None, audio_lengths, False, blank_index=0))
        weights.assign_sub(tape.gradient(loss, weights))
        losses.append(float(loss))
    print(f"loss {losses[0]:.2f} -> {losses[-1]:.2f}")
