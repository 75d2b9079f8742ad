- id: tiledsl-check
  name: tiledsl check
  description: Proves tile kernels for all sizes. It imports the files that it is given.
  entry: tiledsl check
  # The files import the project's own dependencies, so this runs in the project's environment.
  language: system
  types: [python]
  files: kernel
