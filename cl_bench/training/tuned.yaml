# Written by scripts/tune.py, from validation data.
- when: {optimizer: adam, model: plain, setting: class, shift: classes}
  values: {der.alpha: 0.3, derpp.alpha: 0.1, ewc.strength: 10000.0, gdumb.passes: 10,
    gem.margin: 1.0, gpm.threshold: 0.8, l2.strength: 0.01, lora.scale: 16.0, lwf.strength: 0.1,
    mas.strength: 0.001, packnet.retrain: 0.25, si.strength: 1.0}
- when: {optimizer: adam, model: plain, setting: domain, shift: classes}
  values: {der.alpha: 3.0, derpp.alpha: 0.1, ewc.strength: 1000000.0, gdumb.passes: 30,
    gem.margin: 1.0, gpm.threshold: 0.7, l2.strength: 1.0, lora.scale: 16.0, lwf.strength: 1.0,
    mas.strength: 10.0, packnet.retrain: 0.25, si.strength: 1000.0}
- when: {optimizer: adam, model: plain, setting: task, shift: classes}
  values: {der.alpha: 0.03, derpp.alpha: 0.03, ewc.strength: 1000.0, gdumb.passes: 10,
    gem.margin: 0.5, gpm.threshold: 0.7, l2.strength: 0.01, lora.scale: 16.0, lwf.strength: 1.0,
    mas.strength: 0.01, packnet.retrain: 0.25, si.strength: 1000.0}
- when: {optimizer: adam, model: plain, setting: domain, shift: inputs}
  values: {der.alpha: 1.0, derpp.alpha: 1.0, ewc.strength: 1000.0, gdumb.passes: 100,
    gem.margin: 1.0, gpm.threshold: 0.9, l2.strength: 0.01, lora.scale: 16.0, lwf.strength: 3.0,
    mas.strength: 0.01, packnet.retrain: 0.25, si.strength: 10.0}
- when: {optimizer: adam, model: batch_norm, setting: task, shift: classes}
  values: {ewc.strength: 1000.0, lora.scale: 16.0}
- when: {optimizer: adam, model: pretrained, setting: task, shift: classes}
  values: {ewc.strength: 100.0, lora.scale: 4.0}
- when: {optimizer: momentum, model: plain, setting: class, shift: classes}
  values: {der.alpha: 3.0, derpp.alpha: 0.3, ewc.strength: 10.0, gpm.threshold: 0.99,
    l2.strength: 0.01, lora.scale: 4.0, lwf.strength: 0.1, mas.strength: 0.01, si.strength: 1.0}
- when: {optimizer: sgd, model: plain, setting: class, shift: classes}
  values: {der.alpha: 3.0, derpp.alpha: 3.0, ewc.strength: 10.0, gpm.threshold: 0.8,
    l2.strength: 0.01, lora.scale: 16.0, lwf.strength: 3.0, mas.strength: 0.001, si.strength: 1.0}
- when: {optimizer: momentum, model: plain, setting: domain, shift: classes}
  values: {der.alpha: 0.3, derpp.alpha: 0.1, ewc.strength: 1000000.0, gpm.threshold: 0.9,
    l2.strength: 1.0, lora.scale: 4.0, lwf.strength: 1.0, mas.strength: 1.0, si.strength: 10000.0}
- when: {optimizer: sgd, model: plain, setting: domain, shift: classes}
  values: {der.alpha: 3.0, derpp.alpha: 1.0, ewc.strength: 10000.0, gpm.threshold: 0.8,
    l2.strength: 1.0, lora.scale: 16.0, lwf.strength: 1.0, mas.strength: 10.0, si.strength: 10000.0}
- when: {optimizer: momentum, model: plain, setting: task, shift: classes}
  values: {der.alpha: 0.03, derpp.alpha: 0.03, ewc.strength: 10000.0, gpm.threshold: 0.8,
    l2.strength: 0.1, lora.scale: 4.0, lwf.strength: 0.3, mas.strength: 1.0, si.strength: 10000.0}
- when: {optimizer: sgd, model: plain, setting: task, shift: classes}
  values: {der.alpha: 0.1, derpp.alpha: 0.03, ewc.strength: 1000.0, gpm.threshold: 0.5,
    l2.strength: 1.0, lora.scale: 16.0, lwf.strength: 1.0, mas.strength: 1.0, si.strength: 1000.0}
- when: {optimizer: momentum, model: plain, setting: domain, shift: inputs}
  values: {der.alpha: 1.0, derpp.alpha: 1.0, ewc.strength: 1000.0, gpm.threshold: 0.97,
    l2.strength: 0.1, lora.scale: 4.0, lwf.strength: 3.0, mas.strength: 0.1, si.strength: 100.0}
- when: {optimizer: sgd, model: plain, setting: domain, shift: inputs}
  values: {der.alpha: 1.0, derpp.alpha: 3.0, ewc.strength: 1000.0, gpm.threshold: 0.7,
    l2.strength: 0.1, lora.scale: 16.0, lwf.strength: 3.0, mas.strength: 1.0, si.strength: 1000.0}
- when: {optimizer: adam, model: linear, setting: class, shift: classes}
  values: {der.alpha: 3.0, derpp.alpha: 1.0, ewc.strength: 100.0, gpm.threshold: 0.7,
    l2.strength: 1.0, lwf.strength: 0.1, mas.strength: 0.1, si.strength: 10.0}
- when: {optimizer: momentum, model: linear, setting: class, shift: classes}
  values: {der.alpha: 1.0, derpp.alpha: 0.03, ewc.strength: 1000.0, gpm.threshold: 0.7,
    l2.strength: 1.0, lwf.strength: 0.1, mas.strength: 0.001, si.strength: 1.0}
- when: {optimizer: sgd, model: linear, setting: class, shift: classes}
  values: {der.alpha: 0.3, derpp.alpha: 0.3, ewc.strength: 100.0, gpm.threshold: 0.5,
    l2.strength: 1.0, lwf.strength: 10.0, mas.strength: 10.0, si.strength: 10.0}
- when: {optimizer: adam, model: linear, setting: domain, shift: classes}
  values: {der.alpha: 1.0, derpp.alpha: 1.0, ewc.strength: 10.0, gpm.threshold: 0.5,
    l2.strength: 1.0, lwf.strength: 1.0, mas.strength: 0.1, si.strength: 10.0}
- when: {optimizer: momentum, model: linear, setting: domain, shift: classes}
  values: {der.alpha: 0.3, derpp.alpha: 0.3, ewc.strength: 10.0, gpm.threshold: 0.5,
    l2.strength: 0.1, lwf.strength: 1.0, mas.strength: 0.01, si.strength: 1.0}
- when: {optimizer: sgd, model: linear, setting: domain, shift: classes}
  values: {der.alpha: 0.3, derpp.alpha: 0.3, ewc.strength: 10.0, gpm.threshold: 0.5,
    l2.strength: 0.1, lwf.strength: 1.0, mas.strength: 0.1, si.strength: 1.0}
- when: {optimizer: adam, model: linear, setting: task, shift: classes}
  values: {der.alpha: 0.03, derpp.alpha: 0.03, ewc.strength: 10.0, gpm.threshold: 0.5,
    l2.strength: 0.01, lwf.strength: 0.1, mas.strength: 0.001, si.strength: 1.0}
- when: {optimizer: momentum, model: linear, setting: task, shift: classes}
  values: {der.alpha: 0.03, derpp.alpha: 0.03, ewc.strength: 10.0, gpm.threshold: 0.5,
    l2.strength: 0.01, lwf.strength: 0.1, mas.strength: 0.001, si.strength: 1.0}
- when: {optimizer: sgd, model: linear, setting: task, shift: classes}
  values: {der.alpha: 0.03, derpp.alpha: 0.03, ewc.strength: 10.0, gpm.threshold: 0.5,
    l2.strength: 0.01, lwf.strength: 0.1, mas.strength: 0.001, si.strength: 1.0}
- when: {optimizer: adam, model: batch_norm, setting: class, shift: classes}
  values: {gem.margin: 0.5}
- when: {optimizer: adam, model: linear, setting: domain, shift: inputs}
  values: {der.alpha: 1.0, derpp.alpha: 1.0, ewc.strength: 10.0, gpm.threshold: 0.9,
    l2.strength: 1.0, lwf.strength: 10.0, mas.strength: 1.0, si.strength: 10.0}
- when: {optimizer: momentum, model: linear, setting: domain, shift: inputs}
  values: {der.alpha: 1.0, derpp.alpha: 0.3, ewc.strength: 10.0, gpm.threshold: 0.9,
    l2.strength: 1.0, lwf.strength: 10.0, mas.strength: 0.1, si.strength: 10.0}
- when: {optimizer: sgd, model: linear, setting: domain, shift: inputs}
  values: {der.alpha: 0.03, derpp.alpha: 0.03, ewc.strength: 10.0, gpm.threshold: 0.5,
    l2.strength: 0.01, lwf.strength: 0.1, mas.strength: 0.001, si.strength: 1.0}
- when: {optimizer: momentum, model: batch_norm, setting: class, shift: classes}
  values: {lora.scale: 2.0}
- when: {optimizer: sgd, model: batch_norm, setting: class, shift: classes}
  values: {lora.scale: 2.0}
