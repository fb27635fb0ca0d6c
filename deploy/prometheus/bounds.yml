# Written by `python -m deploy.generate`. Do not edit.
groups:
- name: distrib-bounds
  rules:
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_gamma == distrib_isv_gamma_min and distrib_isv_gamma_min < distrib_isv_gamma_max
      and distrib_isv_gamma_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: gamma
      bound: gamma_min
    annotations:
      summary: In {{ $labels.run }}, gamma has rested at gamma_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_gamma == distrib_isv_gamma_max and distrib_isv_gamma_min < distrib_isv_gamma_max
      and distrib_isv_gamma_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: gamma
      bound: gamma_max
    annotations:
      summary: In {{ $labels.run }}, gamma has rested at gamma_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_tau == distrib_isv_tau_min and distrib_isv_tau_min < distrib_isv_tau_max and
      distrib_isv_tau_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: tau
      bound: tau_min
    annotations:
      summary: In {{ $labels.run }}, tau has rested at tau_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_tau == distrib_isv_tau_max and distrib_isv_tau_min < distrib_isv_tau_max and
      distrib_isv_tau_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: tau
      bound: tau_max
    annotations:
      summary: In {{ $labels.run }}, tau has rested at tau_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_ppo_clip == distrib_isv_ppo_clip_min and distrib_isv_ppo_clip_min < distrib_isv_ppo_clip_max
      and distrib_isv_ppo_clip_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: ppo_clip
      bound: ppo_clip_min
    annotations:
      summary: In {{ $labels.run }}, ppo_clip has rested at ppo_clip_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_ppo_clip == distrib_isv_ppo_clip_max and distrib_isv_ppo_clip_min < distrib_isv_ppo_clip_max
      and distrib_isv_ppo_clip_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: ppo_clip
      bound: ppo_clip_max
    annotations:
      summary: In {{ $labels.run }}, ppo_clip has rested at ppo_clip_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_entropy == distrib_isv_entropy_min and distrib_isv_entropy_min < distrib_isv_entropy_max
      and distrib_isv_entropy_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: entropy
      bound: entropy_min
    annotations:
      summary: In {{ $labels.run }}, entropy has rested at entropy_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_entropy == distrib_isv_entropy_max and distrib_isv_entropy_min < distrib_isv_entropy_max
      and distrib_isv_entropy_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: entropy
      bound: entropy_max
    annotations:
      summary: In {{ $labels.run }}, entropy has rested at entropy_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_rollout_steps == distrib_isv_rollout_steps_min and distrib_isv_rollout_steps_min
      < distrib_isv_rollout_steps_max and distrib_isv_rollout_steps_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: rollout_steps
      bound: rollout_steps_min
    annotations:
      summary: In {{ $labels.run }}, rollout_steps has rested at rollout_steps_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_rollout_steps == distrib_isv_rollout_steps_max and distrib_isv_rollout_steps_min
      < distrib_isv_rollout_steps_max and distrib_isv_rollout_steps_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: rollout_steps
      bound: rollout_steps_max
    annotations:
      summary: In {{ $labels.run }}, rollout_steps has rested at rollout_steps_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_per_alpha == distrib_isv_per_alpha_min and distrib_isv_per_alpha_min < distrib_isv_per_alpha_max
      and distrib_isv_per_alpha_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: per_alpha
      bound: per_alpha_min
    annotations:
      summary: In {{ $labels.run }}, per_alpha has rested at per_alpha_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_per_alpha == distrib_isv_per_alpha_max and distrib_isv_per_alpha_min < distrib_isv_per_alpha_max
      and distrib_isv_per_alpha_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: per_alpha
      bound: per_alpha_max
    annotations:
      summary: In {{ $labels.run }}, per_alpha has rested at per_alpha_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_reward_scale == distrib_isv_reward_scale_min and distrib_isv_reward_scale_min
      < distrib_isv_reward_scale_max and distrib_isv_reward_scale_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: reward_scale
      bound: reward_scale_min
    annotations:
      summary: In {{ $labels.run }}, reward_scale has rested at reward_scale_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_reward_scale == distrib_isv_reward_scale_max and distrib_isv_reward_scale_min
      < distrib_isv_reward_scale_max and distrib_isv_reward_scale_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: reward_scale
      bound: reward_scale_max
    annotations:
      summary: In {{ $labels.run }}, reward_scale has rested at reward_scale_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_ppo_ratio_clamp == distrib_isv_ppo_ratio_clamp_min and distrib_isv_ppo_ratio_clamp_min
      < distrib_isv_ppo_ratio_clamp_max and distrib_isv_ppo_ratio_clamp_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: ppo_ratio_clamp
      bound: ppo_ratio_clamp_min
    annotations:
      summary: In {{ $labels.run }}, ppo_ratio_clamp has rested at ppo_ratio_clamp_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_ppo_ratio_clamp == distrib_isv_ppo_ratio_clamp_max and distrib_isv_ppo_ratio_clamp_min
      < distrib_isv_ppo_ratio_clamp_max and distrib_isv_ppo_ratio_clamp_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: ppo_ratio_clamp
      bound: ppo_ratio_clamp_max
    annotations:
      summary: In {{ $labels.run }}, ppo_ratio_clamp has rested at ppo_ratio_clamp_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_gate_threshold == distrib_isv_gate_threshold_min and distrib_isv_gate_threshold_min
      < distrib_isv_gate_threshold_max and distrib_isv_gate_threshold_frozen == 0 unless (distrib_isv_trade_rate
      > 1e-9 and changes(distrib_isv_trade_rate[30m]) == 0))
    for: 30m
    labels:
      severity: info
      knob: gate_threshold
      bound: gate_threshold_min
    annotations:
      summary: In {{ $labels.run }}, gate_threshold has rested at gate_threshold_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_gate_threshold == distrib_isv_gate_threshold_max and distrib_isv_gate_threshold_min
      < distrib_isv_gate_threshold_max and distrib_isv_gate_threshold_frozen == 0 unless (distrib_isv_trade_rate
      > 1e-9 and changes(distrib_isv_trade_rate[30m]) == 0))
    for: 30m
    labels:
      severity: info
      knob: gate_threshold
      bound: gate_threshold_max
    annotations:
      summary: In {{ $labels.run }}, gate_threshold has rested at gate_threshold_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_gate_long == distrib_isv_gate_return_min and distrib_isv_gate_return_min < distrib_isv_gate_return_max
      and distrib_isv_gate_threshold_frozen == 0 unless (distrib_isv_trade_rate > 1e-9 and changes(distrib_isv_trade_rate[30m])
      == 0))
    for: 30m
    labels:
      severity: info
      knob: gate_long
      bound: gate_return_min
    annotations:
      summary: In {{ $labels.run }}, gate_long has rested at gate_return_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_gate_long == distrib_isv_gate_return_max and distrib_isv_gate_return_min < distrib_isv_gate_return_max
      and distrib_isv_gate_threshold_frozen == 0 unless (distrib_isv_trade_rate > 1e-9 and changes(distrib_isv_trade_rate[30m])
      == 0))
    for: 30m
    labels:
      severity: info
      knob: gate_long
      bound: gate_return_max
    annotations:
      summary: In {{ $labels.run }}, gate_long has rested at gate_return_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_gate_short == distrib_isv_gate_return_min and distrib_isv_gate_return_min <
      distrib_isv_gate_return_max and distrib_isv_gate_threshold_frozen == 0 unless (distrib_isv_trade_rate > 1e-9
      and changes(distrib_isv_trade_rate[30m]) == 0))
    for: 30m
    labels:
      severity: info
      knob: gate_short
      bound: gate_return_min
    annotations:
      summary: In {{ $labels.run }}, gate_short has rested at gate_return_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_gate_short == distrib_isv_gate_return_max and distrib_isv_gate_return_min <
      distrib_isv_gate_return_max and distrib_isv_gate_threshold_frozen == 0 unless (distrib_isv_trade_rate > 1e-9
      and changes(distrib_isv_trade_rate[30m]) == 0))
    for: 30m
    labels:
      severity: info
      knob: gate_short
      bound: gate_return_max
    annotations:
      summary: In {{ $labels.run }}, gate_short has rested at gate_return_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_q_distill_lambda == distrib_isv_q_distill_lambda_min and distrib_isv_q_distill_lambda_min
      < distrib_isv_q_distill_lambda_max and distrib_isv_q_distill_lambda_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: q_distill_lambda
      bound: q_distill_lambda_min
    annotations:
      summary: In {{ $labels.run }}, q_distill_lambda has rested at q_distill_lambda_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_q_distill_lambda == distrib_isv_q_distill_lambda_max and distrib_isv_q_distill_lambda_min
      < distrib_isv_q_distill_lambda_max and distrib_isv_q_distill_lambda_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: q_distill_lambda
      bound: q_distill_lambda_max
    annotations:
      summary: In {{ $labels.run }}, q_distill_lambda has rested at q_distill_lambda_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_n_step == distrib_isv_n_step_min and distrib_isv_n_step_min < distrib_isv_n_step_max
      and distrib_isv_n_step_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: n_step
      bound: n_step_min
    annotations:
      summary: In {{ $labels.run }}, n_step has rested at n_step_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_n_step == distrib_isv_n_step_max and distrib_isv_n_step_min < distrib_isv_n_step_max
      and distrib_isv_n_step_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: n_step
      bound: n_step_max
    annotations:
      summary: In {{ $labels.run }}, n_step has rested at n_step_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_novelty == distrib_isv_novelty_min and distrib_isv_novelty_min < distrib_isv_novelty_max
      and distrib_isv_novelty_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: novelty
      bound: novelty_min
    annotations:
      summary: In {{ $labels.run }}, novelty has rested at novelty_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_novelty == distrib_isv_novelty_max and distrib_isv_novelty_min < distrib_isv_novelty_max
      and distrib_isv_novelty_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: novelty
      bound: novelty_max
    annotations:
      summary: In {{ $labels.run }}, novelty has rested at novelty_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_kappa == distrib_isv_kappa_min and distrib_isv_kappa_min < distrib_isv_kappa_max
      and distrib_isv_kappa_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: kappa
      bound: kappa_min
    annotations:
      summary: In {{ $labels.run }}, kappa has rested at kappa_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_kappa == distrib_isv_kappa_max and distrib_isv_kappa_min < distrib_isv_kappa_max
      and distrib_isv_kappa_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: kappa
      bound: kappa_max
    annotations:
      summary: In {{ $labels.run }}, kappa has rested at kappa_max for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_random_share == distrib_isv_random_share_min and distrib_isv_random_share_min
      < distrib_isv_random_share_max and distrib_isv_random_share_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: random_share
      bound: random_share_min
    annotations:
      summary: In {{ $labels.run }}, random_share has rested at random_share_min for 30 minutes.
  - alert: DistribKnobAtBound
    expr: max by (run) (distrib_isv_random_share == distrib_isv_random_share_max and distrib_isv_random_share_min
      < distrib_isv_random_share_max and distrib_isv_random_share_frozen == 0)
    for: 30m
    labels:
      severity: info
      knob: random_share
      bound: random_share_max
    annotations:
      summary: In {{ $labels.run }}, random_share has rested at random_share_max for 30 minutes.
