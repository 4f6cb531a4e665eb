apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - zonal-csi.yaml
images:
  # Set newName to where you pushed the image.
  - name: localhost/zonal-csi
    newName: localhost/zonal-csi
